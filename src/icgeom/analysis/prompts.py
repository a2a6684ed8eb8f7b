"""One recorded prompt, read from its file on demand."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from icgeom.analysis.pooling import Window, stored_totals
from icgeom.prompts import averaged_words
from icgeom.prompts.lengths import halves_of
from icgeom.store import ConditionEntry, RunFolder, TaskEntry

_LATE_SHARE = 0.2


def late_words(n_scored: int) -> slice:
    return slice(n_scored - max(1, round(_LATE_SHARE * n_scored)), n_scored)


def without_recency(
    probabilities: Float[np.ndarray, "cut first second next"], first_words: Int[np.ndarray, "cut first"]
) -> Float[np.ndarray, "cut first second next"]:
    """Predictions less the probe's own two words, with what the second word does not change divided out."""
    nodes = np.arange(probabilities.shape[-1])
    is_own = (nodes == first_words[..., None, None]) | (nodes == nodes[:, None])
    logs = np.ma.masked_array(np.log(np.maximum(probabilities, np.finfo(np.float32).tiny), dtype=float), is_own)
    ratios = np.ma.exp(logs - logs.mean(axis=-2, keepdims=True))
    return (ratios / ratios.sum(axis=-1, keepdims=True)).filled(np.nan)


@dataclass(frozen=True)
class RecordedPrompt:
    """What is stored of one prompt, as `Measurements.prompts` gives it. Each part is read when it is asked for."""

    _folder: RunFolder
    _task: TaskEntry
    _condition: ConditionEntry
    _key: str

    def _read(self, name: str) -> np.ndarray:
        return self._folder.read(self._key, name)[name]

    @cached_property
    def nodes(self) -> Int[np.ndarray, " word"]:
        """The node of each word."""
        return self._read("nodes")

    @cached_property
    def emitted(self) -> Int[np.ndarray, " word"]:
        """Each word, as a column of the task's `emissions`. With one word to a node, these are the `nodes`."""
        return self.nodes if self._task.emissions is None else self._read("emitted")

    @property
    def scored(self) -> Int[np.ndarray, " scored"]:
        """The places of the words whose successor follows the graph: of pairs, the first words."""
        # No `between` leads on from the last word.
        return np.arange(0, len(self.nodes) - bool(self._task.between), 2 if self._task.in_pairs else 1)

    @property
    def late(self) -> slice:
        """The last fifth of the scored words."""
        return late_words(len(self.scored))

    @property
    def averaged(self) -> list[Int[np.ndarray, " averaged"]]:
        """The places of the words that are averaged in each half of the last window.

        The few that a run drops as outsized are among them, since only their number is stored.
        """
        start, end = self._condition.windows[-1]
        start, end = max(0, start - max(0, end - len(self.nodes))), min(end, len(self.nodes))
        places = np.flatnonzero(averaged_words(self._task.average, len(self.nodes)))
        halves = halves_of(start, end) if self._task.halves else [(start, end)]
        return [places[(first <= places) & (places < last)] for first, last in halves]

    @cached_property
    def probabilities(self) -> Float[np.ndarray, "scored word"]:
        """What the model expects after each scored word, among the task's words. NaN if that was not recorded."""
        if not self._task.has_predictions:
            return np.full((len(self.scored), self._task.graph.n_nodes), np.nan)
        return self._read("probabilities")[self.scored].astype(float)

    @property
    def chances(self) -> Float[np.ndarray, "scored word"] | None:
        """The true chance of each next word, given the words up to each scored one, if the sampler states it."""
        rule, graph = self._condition.rule, self._condition.graph.built
        return rule.next_chances(graph, self.emitted, self._task.emissions)[self.scored] if rule else None

    @cached_property
    def context_alone(self) -> Float[np.ndarray, "cut first second next"] | None:
        """What the model expects after every two words, at two cuts near the prompt's end. None if not recorded.

        The two words themselves are NaN. Each other word's probability is divided by its geometric mean over the
        second words, and the rows are made to add up to 1. So a liking for recent words counts for nothing.
        """
        if not self._condition.crossed_predictions:
            return None
        return without_recency(*self._folder.read(self._key, "crossed_probabilities", "first_words").values())

    @property
    def word_means(self) -> Float[np.ndarray, "cut layer word d_model"]:
        """Each word's mean from context alone, if that was recorded. `means` joins the words of a node."""
        return self._read("crossed" if self._task.emissions is None else "crossed_words").astype(float)

    def means(self, window: Window, layer_index: int) -> Float[np.ndarray, "half node d_model"]:
        """The word means in each half of one of its condition's windows, `window`, at `layer_index`."""
        return stored_totals(self._folder, [self._key], window, slice(layer_index, layer_index + 1)).means[0]
