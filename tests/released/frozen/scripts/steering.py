"""A study with an intervention: can the model be steered to a word whose activation was never seen?

Each node in turn is left out, and its mean is completed as the average of its neighbours' means. The model reads a far
word, which is then moved to that point. Does it predict the left-out node's neighbours? The dull explanation is a
lookup: the same average of what the model predicts after those neighbours themselves.

Run it as `python analyses/steering.py [model]`.
"""

import sys

import numpy as np
from scipy.special import softmax

import icgeom
from icgeom import causal
from icgeom.analysis import Claim, Estimate, Requirement
from icgeom.model import Cut, Probe, Request
from icgeom.studies import learns


class Steering:
    """Can the model be steered to a node that was left out?"""

    def interventions(self, lab):
        task, measured = lab.task, lab.measurements
        layer = task.layers[len(task.layers) * 2 // 3 - 1]  # fixed beforehand, with blocks left to act on the edit
        far = task.graph.hop_distances.argmax(axis=1)
        requests = []
        for sample, (index, *_) in enumerate(measured.pool().prompts):
            means, prompt = measured.means("task", sample, layer), task.prompt(task.conditions["task"], index)
            if np.isnan(means).any():
                continue  # a word is missing from this sample's window
            moves = task.graph.transitions @ means - means[far]
            edits = [causal.shift(move, layers=layer, site=task.options.site) for move in moves]
            probes = [Probe(ids) for ids in prompt.word_ids]
            probes += [Probe(prompt.word_ids[node], [edit]) for node, edit in zip(far, edits, strict=True)]
            cut = Cut(prompt.starts[task.cut_places(prompt)[-1] + 1], probes)
            requests.append(Request(prompt.ids, [], [], 1, [], prompt.word_ids, layers=[], cuts=[cut]))
        lab.record("steering", requests)

    def masses(self, task):
        """Each sample's probability of the left-out node's neighbours: as read, when steered, and by lookup."""
        rows = []
        for recording in task.recorded("steering"):
            read, steered = np.split(recording.cuts[0].probabilities, 2)
            lookup = softmax(task.graph.transitions @ np.log(read + 1e-30), axis=1)
            rows.append([np.mean((each * task.graph.adjacency).sum(axis=1)) for each in (read, steered, lookup)])
        return np.reshape(rows, (-1, 3)).T

    def numbers(self, task):
        return {"steering": dict(zip(("read", "steered", "lookup"), map(Estimate.of, self.masses(task)), strict=True))}

    def claims(self, task):
        _, steered, lookup = self.masses(task)
        yield Claim(
            id="steering",
            text=f"Steering to a left-out node of {task.name} does more than a lookup",
            figure="",
            measure="probability of its neighbours",
            value=Estimate.of(steered),
            control_label="lookup",
            control=Estimate.of(lookup),
            requirements=(Requirement("steered − lookup", Estimate.of(steered - lookup), 0.05),),
            n_samples=len(steered),
            needs=(learns(task),),
        )


if __name__ == "__main__":
    model = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M"
    options = {"graph": "ring:10", "sampler": "pairs", "length": 400, "window": 300, "contexts": [], "prompts": 8}
    results = icgeom.run(model=model, **options, out="results/steering", studies=[Steering()])
    print(results.claims["steering.ring"].verdict, results.summary["tasks"]["ring"]["steering"])
