"""A study of your own: does a graph's shape survive when one word in five is replaced by a random one?

Run it as `python analyses/typos.py [model]`.
"""

import sys

import numpy as np
import plotly.graph_objects as go

import icgeom
from icgeom import geometry, samplers
from icgeom.plots import Chart


class WalkWithTypos:
    def sample(self, graph, length, rng):
        nodes = samplers.Walk().sample(graph, length, rng)
        is_typo = rng.random(length) < 0.2
        random_nodes = rng.integers(graph.n_nodes, size=length)
        return np.where(is_typo, random_nodes, nodes)


class Typos:
    """Does the shape survive typos?"""

    def conditions(self, task):
        return task.variant("typos", sampler=WalkWithTypos())  # With its shuffled control.

    def numbers(self, task):
        typos = task.compare(geometry.share, "typos")
        return {"share_with_typos": typos.value}

    def claims(self, task):
        typos = task.compare(geometry.share, "typos")
        yield typos.claim("typos", f"The shape of {task.name} survives typos", "share", figure="typos")

    def figures(self, task):
        return {"typos": self.chart}

    def chart(self, task):
        clean = task.compare(geometry.share)
        typos = task.compare(geometry.share, "typos")
        value, low, high = np.transpose([clean.value, typos.value, typos.control])
        intervals = {"array": high - value, "arrayminus": value - low}
        figure = go.Figure(go.Bar(x=["clean", "typos", "typos, shuffled"], y=value, error_y=intervals))
        figure.update_layout(yaxis={"title": "held-out share"}, template="simple_white")
        caption = f"The share is {typos.value}, against {clean.value} with none."
        return Chart(f"{task.name} with typos", caption, figure)


if __name__ == "__main__":
    model = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M"
    results = icgeom.run(model=model, graph="grid:4x4", length=500, window=300, prompts=12, studies=[Typos()])
    claim = results.claims["typos.grid"]
    print(f"{claim.text}: {claim.verdict}. The share is {claim.value}, and {claim.control:.2f} when shuffled.")
