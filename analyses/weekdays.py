"""Is a taught order of weekdays in PC3–4, or was it always there? Usage: python analyses/weekdays.py [MODEL]

The model reads pairs of days that are three days apart. But seven points on a smooth circle show just that ring in
their next two components, so the control matters: the same prompts, shuffled, which teach nothing.
"""

import sys
from pathlib import Path

import numpy as np
from plotly.io import write_html

from icgeom import geometry, graphs, samplers
from icgeom.analysis import Estimate, View
from icgeom.model import Model
from icgeom.plots import COLOURS, Canvas, draw_view

DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
N_PROMPTS = 6
LENGTH = 500
# Noise and drift along the prompt cancel between two halves of a window.
HALVES = [(200, 350), (350, 500)]

model = Model.load(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M")
calendar = graphs.ring(7)
taught_ring = graphs.ring(7, step=3)
rng = np.random.default_rng(0)

requests = {"taught": [], "shuffled": []}
for _ in range(N_PROMPTS):
    nodes = samplers.Pairs().sample(taught_ring, LENGTH, rng)
    requests["taught"].append(model.request(DAYS, nodes, separator="\n", windows=HALVES))
    requests["shuffled"].append(model.request(DAYS, rng.permutation(nodes), separator="\n", windows=HALVES))

means = {}  # Each is [prompt, layer, half, day, d].
grams = {}  # Pooled over prompts. Each is [layer, day, day].
for name, prompts in requests.items():
    means[name] = np.array([recording.means.swapaxes(0, 1) for recording in model.record(prompts)])
    grams[name] = geometry.pooled_gram(geometry.squared_distances(means[name], halves=True))

canvas = Canvas(2, 3, size=(280, 280), right=110, top=55)
planes = [("the calendar in PC1–2", calendar, (1, 2)), ("the taught ring in PC3–4", taught_ring, (3, 4))]
for row, (title, graph, components) in enumerate(planes):
    by_layer = canvas.panel(row, 2, title).axes("layer", "fit", y_range=(0, 1))
    for column, name in enumerate(grams):
        views = View.of(grams[name], graph, components)
        print(f"{name}: {title} fits at {views.fit[-1]:.2f} at the last layer")
        draw_view(canvas, row, column, f"{name}, last layer", views.at(-1), DAYS)
        by_layer.line(range(model.info.n_layers), views.fit, name, COLOURS[column])

# The share of the variance in the taught ring's shape needs no choice of plane. Each prompt is one sample.
shares = geometry.share_gain(means["taught"], means["shuffled"], taught_ring, halves=True, strict=False)
print(f"The taught ring's share: {Estimate.of(shares.task[:, -1])}, shuffled {Estimate.of(shares.control[:, -1])}")
print(f"Gain: {Estimate.of(shares.gain[:, -1])}, where {geometry.gain_bar(taught_ring):.2f} would count")

Path("results").mkdir(exist_ok=True)
write_html(canvas.spec(f"Weekdays, pooled over {N_PROMPTS} prompts"), "results/weekdays.html", validate=False)
print("Saved results/weekdays.html")
