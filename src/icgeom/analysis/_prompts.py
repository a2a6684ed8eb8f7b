"""One recorded prompt, read from its file on demand."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from icgeom._engine.store import ConditionEntry, RunFolder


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
    """What is stored of one prompt, as `Measurements.prompts` gives it."""

    _folder: RunFolder
    _condition: ConditionEntry
    _key: str

    @cached_property
    def context_alone(self) -> Float[np.ndarray, "cut first second next"] | None:
        """What the model expects after every two words, at two cuts near the prompt's end. None if not recorded.

        The two words themselves are NaN. Each other word's probability is divided by its geometric mean over the
        second words, and the rows are made to add up to 1. So a liking for recent words counts for nothing.
        """
        if not self._condition.crossed_predictions:
            return None
        return without_recency(*self._folder.read(self._key, "crossed_probabilities", "first_words").values())
