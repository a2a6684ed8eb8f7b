"""Does a random walk teach the model a grid? Usage: python analyses/grid.py [MODEL]

The model reads walks on a grid of words. The control is the same prompts, shuffled.
"""

import sys
from pathlib import Path

import numpy as np
from plotly.io import write_html

from icgeom import geometry, graphs, samplers
from icgeom.analysis import Estimate, View
from icgeom.model import Model
from icgeom.plots import COLOURS, Canvas, draw_view

WORDS = "apple bird car egg house milk plane opera box sand sun mango rock math code phone"
N_PROMPTS = 6
LENGTH = 800
# A walk lingers, so mere position in the prompt can draw the graph. That cancels between two halves of a window.
HALVES = [(400, 600), (600, 800)]

model = Model.load(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M")
grid = graphs.grid(4, 4)
rng = np.random.default_rng(0)

# Each prompt places the words afresh, so that what they mean cannot pass for the grid.
requests = {"walk": [], "shuffled": []}
for _ in range(N_PROMPTS):
    words = rng.permutation(WORDS.split())
    nodes = samplers.Walk().sample(grid, LENGTH, rng)
    requests["walk"].append(model.request(words, nodes, windows=HALVES))
    requests["shuffled"].append(model.request(words, rng.permutation(nodes), windows=HALVES))

means = {}  # Each is [prompt, layer, half, node, d].
for name, prompts in requests.items():
    means[name] = np.array([recording.means.swapaxes(0, 1) for recording in model.record(prompts)])

# The share is the part of the variance between words that lies in the grid's shape. Each prompt is one sample.
shares = geometry.share_gain(means["walk"], means["shuffled"], grid, halves=True, strict=False)
print(f"Share at the last layer: {Estimate.of(shares.task[:, -1])}, shuffled {Estimate.of(shares.control[:, -1])}")
print(f"Gain: {Estimate.of(shares.gain[:, -1])}, where {geometry.gain_bar(grid):.2f} would count")

canvas = Canvas(1, 3, size=(300, 300), right=110, top=55)
for column, name in enumerate(means):
    # Prompts write the grid in different directions, so their distances are pooled, and not their vectors.
    distances = geometry.squared_distances(means[name][:, -1], halves=True)
    view = View.of(geometry.pooled_gram(distances), grid, components=(1, 2))
    print(f"{name}: PC1–2 fits the grid at {view.fit:.2f}")
    draw_view(canvas, 0, column, f"{name}, last layer", view, words=[str(node) for node in range(grid.n_nodes)])

layers = range(model.info.n_layers)
panel = canvas.panel(0, 2, "by layer, with 95% intervals").axes("layer", "share in the grid's shape")
panel.band(layers, Estimate.band(shares.task), "walk", COLOURS[0])
panel.band(layers, Estimate.band(shares.control), "shuffled", COLOURS[1])
panel.level(layers, geometry.chance_share(grid), "chance")

Path("results").mkdir(exist_ok=True)
write_html(canvas.spec(f"A walk on a 4×4 grid, pooled over {N_PROMPTS} prompts"), "results/grid.html", validate=False)
print("Saved results/grid.html")
