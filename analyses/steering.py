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


def steering_request(task, prompt, means, layer):
    """Two probes for each node: its own word, and the farthest node's word when moved to its neighbours' average."""
    completed = task.graph.transitions @ means
    farthest = task.graph.hop_distances.argmax(axis=1)
    plain = [Probe(word) for word in prompt.word_ids]
    steered = []
    for node, far_node in enumerate(farthest):
        edit = causal.shift(completed[node] - means[far_node], layers=layer, site=task.options.site)
        steered.append(Probe(prompt.word_ids[far_node], [edit]))

    # The probes take the place of a late word, at which they fit into the model's context.
    _, late_place = task.cut_places(prompt)
    cut = Cut(prompt.starts[late_place + 1], plain + steered)
    return Request(prompt.ids, candidates=prompt.word_ids, layers=[], cuts=[cut])


def neighbour_probabilities(task):
    """Each sample's probability of the left-out node's neighbours: as read, when steered, and by lookup."""
    by_sample = {"read": [], "steered": [], "lookup": []}
    for recording in task.recorded("steering"):
        read, steered = np.split(recording.cuts[0].probabilities, 2)  # Each is [node, next word].
        lookup = softmax(task.graph.transitions @ np.log(read + 1e-30), axis=1)
        for name, predictions in {"read": read, "steered": steered, "lookup": lookup}.items():
            by_node = (predictions * task.graph.adjacency).sum(axis=1)
            by_sample[name].append(by_node.mean())
    return {name: np.array(values) for name, values in by_sample.items()}


class Steering:
    """Can the model be steered to a node that was left out?"""

    def interventions(self, lab):
        task = lab.task
        layer = task.layers[len(task.layers) * 2 // 3 - 1]  # Fixed beforehand, with blocks left to act on the edit.
        requests = []
        for sample, prompt_indices in enumerate(lab.measurements.pool().prompts):
            means = lab.measurements.means("task", sample, layer=layer)
            if np.isnan(means).any():
                continue  # A word is missing from this sample's window.
            prompt = task.prompt(task.conditions["task"], prompt_indices[0])
            requests.append(steering_request(task, prompt, means, layer))
        lab.record("steering", requests)

    def numbers(self, task):
        probabilities = neighbour_probabilities(task)
        return {"steering": {name: Estimate.of(values) for name, values in probabilities.items()}}

    def claims(self, task):
        probabilities = neighbour_probabilities(task)
        steered = probabilities["steered"]
        lookup = probabilities["lookup"]
        yield Claim(
            id="steering",
            text=f"Steering to a left-out node of {task.name} does more than a lookup",
            figure="",
            measure="probability of its neighbours",
            value=Estimate.of(steered),
            control_label="lookup",
            control=Estimate.of(lookup),
            requirements=(Requirement("steered − lookup", Estimate.of(steered - lookup), bar=0.05),),
            n_samples=len(steered),
            needs=(learns(task),),
        )


if __name__ == "__main__":
    model = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M"
    results = icgeom.run(
        model=model,
        graph="ring:10",
        sampler="pairs",
        length=400,
        window=300,
        contexts=[],
        prompts=8,
        out="results/steering",
        studies=[Steering()],
    )
    print(results.claims["steering.ring"].verdict, results.summary["tasks"]["ring"]["steering"])
