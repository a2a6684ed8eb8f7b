"""The eigenspaces of a graph's Laplacian."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

# Wide enough for positions that were stored in float32.
_ROUNDING = 1e-6


def leading_signs(columns: Float[np.ndarray, "*batch n k"]) -> Float[np.ndarray, "*batch 1 k"]:
    """The signs that make each column's largest entry positive.

    Symmetric layouts have entries that tie for largest. The first wins, so that rounding cannot flip a sign.
    """
    size = np.abs(columns)
    first = np.argmax(size >= size.max(axis=-2, keepdims=True) * (1 - 1e-6), axis=-2, keepdims=True)
    return np.where(np.take_along_axis(columns, first, axis=-2) < 0, -1.0, 1.0)


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Eigenvectors of L = D − A, smoothest first, without the constant one, grouped into eigenspaces."""

    eigenvalues: Float[np.ndarray, " eigenspace"]
    dimensions: Int[np.ndarray, " eigenspace"]
    vectors: Float[np.ndarray, "n n-1"]

    @property
    def starts(self) -> Int[np.ndarray, " eigenspace"]:
        """The column of `vectors` at which each eigenspace begins."""
        return np.cumsum(self.dimensions) - self.dimensions

    @property
    def eigenspaces(self) -> list[Float[np.ndarray, "n _"]]:
        return np.split(self.vectors, self.starts[1:], axis=1)

    def embedding(self, at_least: int) -> Float[np.ndarray, "n k"]:
        """The smoothest eigenvectors. No eigenspace is cut, since its basis is arbitrary."""
        return self.vectors[:, : self.dimensions[self.starts < at_least].sum()]

    def holding(self, positions: Float[np.ndarray, "n k"]) -> Float[np.ndarray, "n rank"]:
        """For each independent axis of `positions`, the whole eigenspace that holds most of it.

        The axes are taken in turn, each as the direction that one eigenspace holds best, so that neither a turn
        of the positions nor the numbering of the nodes matters. Of eigenspaces that tie, the smoothest is taken.
        """
        axes, lengths, _ = np.linalg.svd(self.vectors.T @ (positions - positions.mean(axis=0)), full_matrices=False)
        axes = axes[:, lengths > _ROUNDING * lengths[0]]
        chosen = np.zeros(len(self.dimensions), dtype=bool)
        while axes.size:
            parts = np.split(axes, self.starts[1:])
            held = np.array([np.linalg.norm(part, ord=2) for part in parts])
            best = int(np.argmax(held > held.max() - _ROUNDING))
            chosen[best] = True
            _, lengths, directions = np.linalg.svd(parts[best])
            axes = axes @ directions[np.count_nonzero(lengths > lengths[0] - _ROUNDING) :].T
        return self.vectors[:, np.repeat(chosen, self.dimensions)]


def laplacian_spectrum(adjacency: Float[np.ndarray, "n n"]) -> Spectrum:
    n = len(adjacency)
    degrees = adjacency.sum(axis=1)
    # Lifting the constant vector above every other eigenvalue separates it even in a disconnected graph.
    lift = 2 * degrees.max() + adjacency.max()
    values, vectors = np.linalg.eigh(np.diag(degrees) - adjacency + lift / n)
    values, vectors = np.maximum(values[:-1], 0), vectors[:, :-1]
    starts = np.flatnonzero(np.diff(values, prepend=-np.inf) > 1e-11 * lift)
    return Spectrum(values[starts], np.diff(starts, append=n - 1), vectors * leading_signs(vectors))
