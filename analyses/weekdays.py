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
from icgeom.plots import Canvas, draw_view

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

canvas = Canvas(2, 2, size=(300, 300), top=55)
means = {}  # At the last layer. Each is [prompt, half, day, d].
for column, (name, prompts) in enumerate(requests.items()):
    means[name] = np.array([recording.means[:, -1] for recording in model.record(prompts)])
    gram = geometry.pooled_gram(geometry.squared_distances(means[name], halves=True))
    first_plane = View.of(gram, calendar, components=(1, 2))
    second_plane = View.of(gram, taught_ring, components=(3, 4))
    print(
        f"{name}: the calendar fits PC1–2 at {first_plane.fit:.2f}, and the taught ring PC3–4 at {second_plane.fit:.2f}"
    )
    draw_view(canvas, 0, column, f"{name}: the calendar", first_plane, DAYS)
    draw_view(canvas, 1, column, f"{name}: steps of three days", second_plane, DAYS)

# The share of the variance in the taught ring's shape needs no choice of plane. Each prompt is one sample.
shares = geometry.share_gain(means["taught"], means["shuffled"], taught_ring, halves=True, strict=False)
print(f"The taught ring's share is {Estimate.of(shares.task)}, and {Estimate.of(shares.control)} when shuffled")
print(f"Gain: {Estimate.of(shares.gain)}, where {geometry.gain_bar(taught_ring):.2f} would count")

Path("results").mkdir(exist_ok=True)
title = f"Weekdays at the last layer, pooled over {N_PROMPTS} prompts"
write_html(canvas.spec(title), "results/weekdays.html", validate=False)
print("Saved results/weekdays.html")
