"""What a model answers. It needs no torch, so that a stored answer can be read anywhere."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float32, Int


@dataclass(frozen=True, eq=False)
class Probed:
    """What the probes of one `Cut` yield.

    Attributes:
        means: The mean activation at the last token of each class's probes, at the request's layers and site.
            It leaves out probes that are outsized beside the prompt's words, unless all of the class's are.
        probabilities: What follows each probe, renormalised over the candidates.
        mass: The candidates' total probability after each probe. None without `whole_vocabulary`.
        dropped: How many probes were left out of each mean. None means that none was.
    """

    means: Float32[np.ndarray, "layer class d"]
    probabilities: Float32[np.ndarray, "probe candidate"]
    mass: Float32[np.ndarray, " probe"] | None = None
    dropped: Int[np.ndarray, " class"] | None = None


@dataclass(frozen=True, eq=False)
class Recording:
    """What one pass over a prompt yields.

    Attributes:
        sums: The activations of each class's words in each window, added up. A word is left out of every layer's sum
            if it is outsized at any layer of the model: its residual stream is over five times as long as the median
            of the prompt's first 64 words that have a class, whatever the windows.
        counts: How many words each sum holds.
        probabilities: What follows each word, renormalised over the candidates.
        outsized: How many of each window's words are outsized at each layer.
        mass: The candidates' total probability after each word, so that `probabilities * mass[:, None]`
            is not renormalised. None without `whole_vocabulary`.
        cuts: One result for each of the request's cuts.
        head_scores: Each head's mean attention to the previous token, and to the token after the earlier copy.
            None unless they were asked for.
        parts: What each part adds to the stream, summed and read along the request's `parts`. The sums are each
            window's classes, and then each cut's, where a sum is the class's mean times `Cut.counts`. The parts are the
            embedding, and then each layer's heads and its MLP, which also takes attention's bias. None unless they
            were asked for.
        head_means: With `parts`: each head's mean output over the prompt's tokens, for `causal.ablate_heads`.
        dropped: How many words were left out of each sum as outsized. None means that none was.
    """

    sums: Float32[np.ndarray, "window layer class d"]
    counts: Int[np.ndarray, "window class"]
    probabilities: Float32[np.ndarray, "word candidate"]
    outsized: Int[np.ndarray, "window layer"]
    mass: Float32[np.ndarray, " word"] | None = None
    cuts: tuple[Probed, ...] = ()
    head_scores: Float32[np.ndarray, "2 layer head"] | None = None
    parts: Float32[np.ndarray, "sum part direction"] | None = None
    head_means: Float32[np.ndarray, "layer head d_head"] | None = None
    dropped: Int[np.ndarray, "window class"] | None = None
