"""Does a ring emerge from single edges? Usage: python analyses/ring.py [MODEL]

The model reads pairs of neighbours on a ring, one to a line. The control is the same prompts, shuffled.
`main` takes a TransformerLens model of your own: a `TransformerBridge`, or a `HookedTransformer`.
"""

import sys
from pathlib import Path

import numpy as np
from plotly.io import write_html
from transformer_lens.model_bridge import TransformerBridge

from icgeom import geometry, graphs, samplers
from icgeom.analysis import Estimate, View
from icgeom.model import Model
from icgeom.plots import Canvas, draw_view

WORDS = ["apple", "bird", "car", "egg", "house", "milk", "plane", "opera", "box", "sand"]
N_PROMPTS = 6
LENGTH = 500
# Noise and drift along the prompt cancel between two halves of a window.
HALVES = [(200, 350), (350, 500)]


def main(transformer_lens_model):
    model = Model(transformer_lens_model)  # It is left as it came, and your own hooks on it keep firing.
    ring = graphs.ring(len(WORDS))
    rng = np.random.default_rng(0)

    # Each prompt places the words afresh, so that what they mean cannot pass for the ring.
    requests = {"pairs": [], "shuffled": []}
    for _ in range(N_PROMPTS):
        words = rng.permutation(WORDS)
        nodes = samplers.Pairs().sample(ring, LENGTH, rng)
        requests["pairs"].append(model.request(words, nodes, separator="\n", windows=HALVES))
        requests["shuffled"].append(model.request(words, rng.permutation(nodes), separator="\n", windows=HALVES))

    canvas = Canvas(1, 2, size=(320, 320), top=55)
    means = {}  # At the last layer. Each is [prompt, half, node, d].
    for column, (name, prompts) in enumerate(requests.items()):
        means[name] = np.array([recording.means[:, -1] for recording in model.record(prompts)])
        # Prompts write the ring in different directions, so their distances are pooled, and not their vectors.
        distances = geometry.squared_distances(means[name], halves=True)
        view = View.of(geometry.pooled_gram(distances), ring, components=(1, 2))
        print(f"{name}: PC1–2 fits the ring at {view.fit:.2f}")
        draw_view(canvas, 0, column, f"{name}, last layer", view, words=[str(node) for node in range(ring.n_nodes)])

    # A pooled fit is blind to strength. The gain is not: it is the added share of variance in the ring's shape.
    shares = geometry.share_gain(means["pairs"], means["shuffled"], ring, halves=True, strict=False)
    print(f"Gain: {Estimate.of(shares.gain)}, where {geometry.gain_bar(ring):.2f} would count")

    Path("results").mkdir(exist_ok=True)
    write_html(canvas.spec(f"A ring, pooled over {N_PROMPTS} prompts"), "results/ring.html", validate=False)
    print("Saved results/ring.html")


if __name__ == "__main__":
    main(TransformerBridge.boot_transformers(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M"))
