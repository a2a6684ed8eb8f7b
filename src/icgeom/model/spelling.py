"""Candidates of several tokens, each scored up to the token that tells it from all the others."""

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float, Float32, Int

from icgeom.model.requests import Tokens, shared_tokens


class Spelling:
    """The scores of `tokens` are read after each of the `stems`, and added up along each candidate.

    Scores are logits, or log-probabilities over the whole vocabulary if `normalised`.
    """

    def __init__(self, candidates: Int[np.ndarray, " candidate *token"], whole_vocabulary: bool) -> None:
        self.stems: list[Tokens] = [()]
        self.tokens, self._steps = candidates, np.arange(len(candidates))[:, None]
        if candidates.ndim == 2:
            words = [tuple(row[row >= 0].tolist()) for row in candidates]
            # Tokens that every word starts with cancel when the probabilities are renormalised.
            first = 0 if whole_vocabulary else shared_tokens(words)
            steps = [[(word[:depth], word[depth]) for depth in range(first, len(word))] for word in words]
            self.stems = sorted({stem for word in steps for stem, _ in word})
            self.tokens = np.unique([token for word in steps for _, token in word])
            self._steps = np.full(candidates.shape, -1)
            for row, word in zip(self._steps, steps, strict=True):
                for depth, (stem, token) in enumerate(word):
                    row[depth] = self.stems.index(stem) * len(self.tokens) + np.searchsorted(self.tokens, token)
        self.normalised = whole_vocabulary or len(self.stems) > 1

    def probabilities(
        self, scores: Float[torch.Tensor, "place stem token"]
    ) -> tuple[Float32[np.ndarray, "place candidate"], Float32[np.ndarray, " place"]]:
        """Renormalised over the candidates, and their total, which means something only over the whole vocabulary."""
        flat = torch.nn.functional.pad(rearrange(scores, "place stem token -> place (stem token)"), (0, 1))
        totals = flat[:, self._steps].sum(dim=-1)  # Step −1 reads the padding's zero.
        return totals.softmax(dim=-1).numpy(), totals.logsumexp(dim=-1).exp().numpy()
