"""Does the model use PC3–4 of the weekdays? Usage: python analyses/patching.py [MODEL]

After a prompt that teaches steps of three days, the model reads one day with another's place in PC3–4. The controls
are the same swap in a random plane of the days, and in a model that only looks up a day's neighbours.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
from plotly.io import write_html

from icgeom import causal, graphs, samplers
from icgeom.model import Model, Probe
from icgeom.plots import COLOURS, Canvas

DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
PAIRS = list(itertools.permutations(range(7), 2))  # Each source and target.

model = Model.load(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M")
layer = model.info.n_layers - 2  # The last with a block after it, to act on the edit.
ring = graphs.ring(7, step=3)
days = model.word_ids(DAYS)
rng = np.random.default_rng(0)

sequences = [samplers.Pairs().sample(ring, 500, rng) for _ in range(10)]
prompts = [model.request(DAYS, nodes, separator="\n", windows=[(200, 500)]) for nodes in sequences]

# The plane is fitted on four prompts, and patched in the other six.
means = np.mean([recording.means[0, layer] for recording in model.record(prompts[:4])], axis=0)
plane = causal.Subspace.from_means(means, components=(3, 4))
whole_span = causal.Subspace.span_of(means)

probabilities = []
for prompt in prompts[4:]:
    probes = [Probe(day) for day in days]
    for source, target in PAIRS:
        random_plane = causal.Subspace.random_in_span(means, rank=2, seed=rng.integers(2**31))  # One would be luck.
        for subspace in plane, random_plane, whole_span:
            probes.append(Probe(days[source], [causal.swap(subspace, means[source], means[target], layers=layer)]))
    # Each probe stands where the last pair began.
    before_last_pair = prompt.ids[: prompt.positions[-2] + 1 - len(days[prompt.labels[-2]])]
    probabilities.append(model.probe(before_last_pair, probes, candidates=days))

unpatched, patched = np.split(np.array(probabilities), [len(days)], axis=1)
effect, placebo, whole = [causal.swap_effect(patched[:, first::3], unpatched, PAIRS, ring) for first in range(3)]
moves = [
    causal.swap(plane, means[source], means[target], layers=layer).change(means[source]) for source, target in PAIRS
]
lookup = causal.lookup_effect(moves, PAIRS, means, ring)
print(f"PC3–4 less a random plane of the days: {effect - placebo}")
print(f"In a lookup model PC3–4 does {lookup:.2f} of what the whole difference does. Here: {effect.relative_to(whole)}")

canvas = Canvas(right=175)
panel = canvas.panel().axes("what is swapped", "patch effect, with its 95% interval", y_range=(-0.1, 1.1))
panel.categories("x", ["PC3–4", "a random plane of the days", "the whole difference"])
panel.points([0, 1, 2], np.transpose([effect.estimate, placebo.estimate, whole.estimate]), "measured", COLOURS[0])
panel.line([-0.25, 0.25], [lookup * whole.value] * 2, "by lookup", COLOURS[1], dash="dash")
panel.level([-0.5, 2.5], 0, "no effect")

Path("results").mkdir(exist_ok=True)
write_html(canvas.spec(f"Swaps at layer {layer}"), "results/patching.html", validate=False)
print("Saved results/patching.html")
