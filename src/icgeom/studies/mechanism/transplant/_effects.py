"""The transplant's effects, from the stored probabilities."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from einops import rearrange
from jaxtyping import Float, Int
from pydantic import BaseModel

from icgeom.analysis import Claim, Comparison, Estimate, Measurements, chosen_earlier
from icgeom.claims import MARGIN
from icgeom.studies.causal_options import WEAK_PLACEBO, after_the_last_block
from icgeom.studies.common import mean_replicates

PARTS = {"full": "the whole difference", "pc12": "PC1–2", "pc34": "PC3–4", "graph": "the graph's planes"}
MOST_WORDS = 16


class PairEntry(BaseModel):
    """Two placements, A and B. Words are numbered as the nodes of A."""

    node_under_b: list[int]
    words: list[int]
    # Those of B's crossed probes that the patched prompt repeats.
    rows_b: list[int]
    norm_shares: list[list[float]]


class TransplantEntry(BaseModel):
    layers: list[int]
    parts: list[str]
    pairs: list[PairEntry]
    # Up to format 3, the placebo was a random direction of the whole stream.
    placebos_among_words: bool = False


@dataclass(frozen=True)
class Transplant:
    """`moved` and `needed` are changes in the mass on a word's neighbours in B, less that on those in A."""

    layers: list[int]
    parts: list[str]
    moved: Float[np.ndarray, "pair layer part placebo"]
    needed: Float[np.ndarray, " pair"]
    shares: Float[np.ndarray, "pair layer part"]
    # For each layer, why nothing can be judged there, or None.
    unfit: list[str | None]
    placebos_among_words: bool = True

    @property
    def placebo_kind(self) -> str:
        return "another word's difference" if self.placebos_among_words else "a random direction"

    @cached_property
    def chosen(self) -> Int[np.ndarray, " pair"]:
        usable = max(1, self.unfit.count(None))
        return chosen_earlier(self.moved[:, :usable, 0, 0] - self.moved[:, :usable, 0, 1])

    @property
    def change(self) -> Estimate:
        return Estimate.of(self.needed, (-2.0, 2.0))

    @property
    def obstacle(self) -> str | None:
        if not self.change.low > MARGIN:
            return f"the two placements are not shown to change the prediction: it moves by {self.change}"
        return self.unfit[0]

    def _effect(self, moved: Float[np.ndarray, " pair"]) -> Estimate:
        if not self.change.low > MARGIN:
            return Estimate(np.nan)
        return Estimate.jackknife(mean_replicates(moved) / mean_replicates(self.needed))

    def _at_chosen(self, by_layer: np.ndarray, part: str) -> np.ndarray:
        return by_layer[np.arange(len(by_layer)), self.chosen, self.parts.index(part)]

    def held_out(self, part: str, placebo: bool = False) -> Estimate:
        return self._effect(self._at_chosen(self.moved, part)[:, int(placebo)])

    def by_layer(self, part: str, placebo: bool = False) -> Float[np.ndarray, "3 layer"]:
        return np.apply_along_axis(self._effect, 0, self.moved[:, :, self.parts.index(part), int(placebo)])

    def norm_shares(self, part: str) -> Float[np.ndarray, "pair layer"]:
        return self.shares[:, :, self.parts.index(part)]

    def held_out_norm_share(self, part: str) -> float:
        return float(self._at_chosen(self.shares, part).mean())

    @property
    def beyond_placebo(self) -> Estimate:
        """The whole difference's effect less its placebo's, paired by placement."""
        own, placebo = self._at_chosen(self.moved, "full").T
        return self._effect(own - placebo)

    def claim(self, task: str) -> Claim:
        own, placebo = self.held_out("full"), self.held_out("full", placebo=True)
        obstacle = self.obstacle if self.placebos_among_words else WEAK_PLACEBO
        found = Comparison(own, placebo, self.beyond_placebo, f"with {self.placebo_kind}", len(self.needed), obstacle)
        text = f"What the prompt on {task} adds to a word's activation drives the prediction"
        otherwise = "what it adds to another word does about as much, or more"
        return found.claim("causal_context", text, "transplant's effect", figure="transplant", otherwise=otherwise)


def transplant_of(task: Measurements) -> Transplant:
    entry, steps = TransplantEntry(**task.notes["transplant"]), (task.graph.weights > 0) * 1.0
    moved, needed = [], []
    # A patched prompt's probes are the unpatched words, then [layer, part, edit or placebo, word].
    for pair, *recordings in zip(
        entry.pairs, *map(task.recorded, ("transplant patches", "transplant means b")), strict=True
    ):
        contrast = (steps[np.ix_(pair.node_under_b, pair.node_under_b)] - steps)[pair.words]
        own, under_b = (recording.cuts[0].probabilities for recording in recordings)
        rows = rearrange(
            np.vstack([under_b[pair.rows_b], own]), "(case word) next -> case word next", word=len(pair.words)
        )
        at_b, at_a, *patched = (rows * contrast).sum(axis=-1).mean(axis=-1)
        moved.append(np.reshape(patched, (len(entry.layers), len(entry.parts), 2)) - at_a)
        needed.append(at_b - at_a)
    shares = np.array([pair.norm_shares for pair in entry.pairs])
    unfit = [after_the_last_block(task, layer) for layer in entry.layers]
    return Transplant(
        entry.layers, entry.parts, np.array(moved), np.array(needed), shares, unfit, entry.placebos_among_words
    )
