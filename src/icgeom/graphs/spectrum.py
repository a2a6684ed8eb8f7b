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
    is_largest = size >= size.max(axis=-2, keepdims=True) * (1 - _ROUNDING)
    first = np.argmax(is_largest, axis=-2, keepdims=True)
    leading = np.take_along_axis(columns, first, axis=-2)
    return np.where(leading < 0, -1.0, 1.0)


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
        """An orthonormal basis of each."""
        return np.split(self.vectors, self.starts[1:], axis=1)

    def embedding(self, at_least: int) -> Float[np.ndarray, "n k"]:
        """The smoothest eigenvectors. No eigenspace is cut, since its basis is arbitrary."""
        n_vectors = self.dimensions[self.starts < at_least].sum()
        return self.vectors[:, :n_vectors]

    def holding(self, positions: Float[np.ndarray, "n k"]) -> Float[np.ndarray, "n rank"]:
        """For each independent axis of `positions`, the whole eigenspace that holds most of it.

        The axes are taken in turn, each as the direction that one eigenspace holds best, so that neither a turn
        of the positions nor the numbering of the nodes matters. Of eigenspaces that tie, the smoothest is taken.
        """
        coefficients = self.vectors.T @ (positions - positions.mean(axis=0))
        axes, lengths, _ = np.linalg.svd(coefficients, full_matrices=False)
        axes = axes[:, lengths > _ROUNDING * lengths[0]]
        chosen = np.zeros(len(self.dimensions), dtype=bool)
        while axes.size:
            parts = np.split(axes, self.starts[1:])
            held = np.array([np.linalg.norm(part, ord=2) for part in parts])
            best = int(np.argmax(held > held.max() - _ROUNDING))
            chosen[best] = True

            # Go on with what is left of the axes, without the directions that this eigenspace holds best.
            _, lengths, directions = np.linalg.svd(parts[best])
            n_taken = np.count_nonzero(lengths > lengths[0] - _ROUNDING)
            axes = axes @ directions[n_taken:].T
        return self.vectors[:, np.repeat(chosen, self.dimensions)]


def laplacian_spectrum(adjacency: Float[np.ndarray, "n n"]) -> Spectrum:
    """The spectrum of a symmetric matrix of weights. Eigenvalues that differ only by rounding are one."""
    n = len(adjacency)
    degrees = adjacency.sum(axis=1)
    laplacian = np.diag(degrees) - adjacency
    # Lifting the constant vector above every other eigenvalue separates it even in a disconnected graph.
    lift = 2 * degrees.max() + adjacency.max()
    values, vectors = np.linalg.eigh(laplacian + lift / n)
    values = np.maximum(values[:-1], 0)
    vectors = vectors[:, :-1]

    gaps = np.diff(values, prepend=-np.inf)
    starts = np.flatnonzero(gaps > 1e-11 * lift)
    return Spectrum(
        eigenvalues=values[starts],
        dimensions=np.diff(starts, append=n - 1),
        vectors=vectors * leading_signs(vectors),
    )
