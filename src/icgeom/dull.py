"""Models that cannot have learnt a graph's shape. The audit tries every claim on them.

A dull model is a function `model(texts, candidates)`. Each row of `texts` holds the token ids that have been read
so far, filled up on the left with −1. It returns the activations at each row's last token, [text, d] with d up to
128, and a weight for each of the `candidates` as the next token, [text, candidate]. The weights are scaled to sum
to 1, and zeros predict nothing. A word is always one token, and the text `between` words is left out.

The strengths are fixed, near where each model gains most on rings, lines, grids and trees.
"""

from functools import cache

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

__all__ = ["bag", "blind", "copier", "counter", "mixer", "recency", "reservoir", "vectors"]

WIDTH = 128
Texts = Int[np.ndarray, "text token"]
Candidates = Int[np.ndarray, " candidate"]
Response = tuple[Float[np.ndarray, "text d"], Float[np.ndarray, "text candidate"]]


@cache
def _vector(token: int) -> Float[np.ndarray, " d"]:
    return np.random.default_rng(token + 1).standard_normal(WIDTH, np.float32) * (token >= 0) / WIDTH**0.5


def vectors(tokens: ArrayLike) -> Float[np.ndarray, "... d"]:
    """Each token's fixed random vector, of width 128 and of length about 1.

    An edit that adds a candidate's vector to a dull model's activations adds 1 to that candidate's weight.

    Args:
        tokens: Token ids, in any shape. The vector of −1 is zero.
    """
    distinct, places = np.unique(tokens, return_inverse=True)
    return np.array([_vector(token) for token in distinct.tolist()], np.float32).reshape(-1, WIDTH)[places]


@cache
def _random(rows: int) -> Float[np.ndarray, "row d"]:
    return np.random.default_rng([0, 1]).standard_normal((rows, WIDTH), np.float32) / WIDTH**0.5


def _no_prediction(texts: Texts, candidates: Candidates) -> Float[np.ndarray, "text candidate"]:
    return np.zeros((len(texts), len(candidates)))


def _word_and(others: Texts, strength: float, texts: Texts, candidates: Candidates) -> Response:
    """Hold the word and the mean vector of `others`, in which −1 is no token, and predict those others."""
    rows, places = np.nonzero(others >= 0)
    tokens, columns = np.unique(others[rows, places], return_inverse=True)
    counts = np.bincount(rows * len(tokens) + columns, minlength=len(texts) * len(tokens)).reshape(len(texts), -1)
    weights = strength * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    return vectors(texts[:, -1]) + weights @ vectors(tokens), weights @ np.equal.outer(tokens, candidates)


def blind(texts: Texts, candidates: Candidates) -> Response:
    """A model blind to context. It holds the word, and its position as a slow drift."""
    drift = _random(texts.shape[1]).cumsum(axis=0)[(texts >= 0).sum(axis=1) - 1]
    return vectors(texts[:, -1]) + 0.2 * drift, _no_prediction(texts, candidates)


def mixer(texts: Texts, candidates: Candidates) -> Response:
    """A mixer of adjacent words. It holds the word and the one before, and predicts nothing."""
    return copier(texts, candidates)[0], _no_prediction(texts, candidates)


def copier(texts: Texts, candidates: Candidates) -> Response:
    """A copier of the word before. It holds what the mixer does, and predicts that word."""
    return _word_and(texts[:, -2:-1], 2, texts, candidates)


def bag(texts: Texts, candidates: Candidates) -> Response:
    """A bag of recent words. It holds the sum of the last 10, and predicts those but the current one."""
    activations, weights = _word_and(texts[:, -10:], 10, texts, candidates)
    return activations, weights * (candidates != texts[:, -1:])


def recency(texts: Texts, candidates: Candidates) -> Response:
    """A tally of recent visits. One direction holds how often the word was among the last 300. It predicts nothing."""
    visits = (texts[:, -300:] == texts[:, -1:]).sum(axis=1, keepdims=True)
    return vectors(texts[:, -1]) + 3 * np.log1p(visits) * _random(1), _no_prediction(texts, candidates)


def reservoir(texts: Texts, candidates: Candidates) -> Response:
    """An untrained recurrent net. Its 128 tanh units read the last 16 tokens, and it predicts nothing."""
    state = np.zeros((len(texts), WIDTH), np.float32)
    for inputs in vectors(texts[:, -16:].T):
        state = np.tanh(0.9 * state @ _random(WIDTH) + 2 * inputs)
    return state / 2, _no_prediction(texts, candidates)


def counter(texts: Texts, candidates: Candidates) -> Response:
    """A bigram counter. It holds the word and the mean of those that have followed it, and predicts them."""
    followers = np.where(texts[:, :-1] == texts[:, -1:], texts[:, 1:], -1)
    return _word_and(followers, 2, texts, candidates)
