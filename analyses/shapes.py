"""Do published shapes stand up to `icgeom.check`? Usage: python analyses/shapes.py [MODEL ...]

Weekdays and months are said to lie on rings (Engels et al., arXiv 2405.14860), and numbers, years and letters on lines.
Each item is read at the end of a dozen sentences. The model's own embedding is a baseline, since it knows no context.
It prints a Markdown table.
"""

import string
import sys

import numpy as np
from transformer_lens.model_bridge import TransformerBridge

import icgeom
from icgeom.model import Model
from icgeom.word_sets import CALENDARS

# Each set has its claimed shape, its items in order, and the four beginnings that suit it alone.
SETS = {
    "weekdays": (
        "ring",
        CALENDARS["weekdays"],
        ["See you on", "Today is", "The shop is closed every", "It rained last"],
    ),
    "months": ("ring", CALENDARS["months"], ["She was born in", "The month is", "We travel every", "It rained last"]),
    "numbers 1–20": ("line", range(1, 21), ["The number is", "Turn to page", "He counted to", "They live at number"]),
    "years 1980–1999": ("line", range(1980, 2000), ["She was born in", "The year is", "It was built in", "Ever since"]),
    "letters": ("line", string.ascii_uppercase, ["The letter is", "It starts with", "Go to gate", "See appendix"]),
}
FOR_ANY_SET = [
    "The answer is",
    "I was thinking of",
    "She wrote down",
    "The next one is",
    "He said it was",
    "They chose",
    "The label reads",
    "Let us talk about",
]
MODELS = sys.argv[1:] or ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"]

print("| model | items | shape | verdict | layer | share (chance) | lead | beyond spelling | beyond the embedding |")
print("|---|---|---|---|--:|--:|--:|---|---|")
for model_name in MODELS:
    bridge = TransformerBridge.boot_transformers(model_name)
    model = Model(bridge)
    embedding = bridge.W_E.detach().float().cpu().numpy()

    for set_name, (shape, items, beginnings) in SETS.items():
        words = [str(item) for item in items]
        templates = beginnings + FOR_ANY_SET
        activations = model.activations([f"{template} {word}" for template in templates for word in words])
        # A word of several tokens gets the mean of their embeddings.
        tokens = [bridge.tokenizer.encode(f" {word}", add_special_tokens=False) for word in words]
        embedded = np.array([embedding[ids].mean(axis=0) for ids in tokens])

        found = icgeom.check(
            activations,
            f"{shape}:{len(words)}",
            items=words * len(templates),
            words=words,
            baselines={"embedding": embedded},
        )
        share = found.claims["above_chance"]
        lead = found.claims["beats.line" if shape == "ring" else "beats.ring"].value
        spelling = found.claims["beyond.spelling"].verdict
        beyond_embedding = found.claims["beyond.embedding"].verdict
        print(
            f"| {model_name.split('/')[-1]} | {set_name} | {shape} | {found.verdict} | {found.layer} "
            f"| {share.value} ({share.control:.2f}) | {lead} | {spelling} | {beyond_embedding} |"
        )
