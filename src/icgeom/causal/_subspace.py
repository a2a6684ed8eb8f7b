"""A subspace of the residual stream, and the ways to fit one."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from icgeom import geometry
from icgeom._arrays import frozen
from icgeom._errors import InputError
from icgeom.causal._arrays import Numbers, finite_array, vector_of_width, whole_numbers
from icgeom.graphs import Graph

# Activations are float32 at best, so directions closer than this are one direction.
_DEPENDENT = 1e-6


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Subspace:
    """Some directions in a model's activations, and a centre.

    Args:
        basis: [rank, d_model]. The rows are orthonormalised in order, so an orthonormal basis stays as it is.
        center: [d_model]. Ablation and rotation are about it. The default is the origin.
        model: The `ModelInfo.identity` of the model that the basis was fitted on. Any other then refuses its edits.

    Attributes:
        basis: [rank, d_model], orthonormal and read-only.
        center: [d_model], read-only.
        model: As given.

    Raises:
        ValueError: If the rows are dependent, a value is not finite, or the widths differ.

    >>> abs(Subspace([[2, 0, 0], [1, 3, 0]]).basis).tolist()
    [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
    """

    basis: Float[np.ndarray, "rank d"]
    center: Float[np.ndarray, " d"]
    model: str | None

    def __init__(self, basis: Numbers, center: Numbers | None = None, model: str | None = None) -> None:
        rows = _orthonormal(finite_array(basis, "basis", ("rank", "d_model")))
        width = rows.shape[1]
        if model is not None and not isinstance(model, str):
            raise InputError("A subspace's model is a string: pass model.info.identity.")
        origin = np.zeros(width) if center is None else center
        vars(self).update(basis=rows, center=vector_of_width(origin, "centre", width), model=model)

    @property
    def rank(self) -> int:
        """The number of directions."""
        return self.basis.shape[0]

    @property
    def d_model(self) -> int:
        """The width of the activations."""
        return self.basis.shape[1]

    def __repr__(self) -> str:
        return f"Subspace(rank={self.rank}, d_model={self.d_model}, model={self.model!r})"

    @classmethod
    def from_means(cls, means: Numbers, components: Iterable[int] = (3, 4), model: str | None = None) -> "Subspace":
        """Principal components of word means.

        Args:
            means: [word, d_model].
            components: Numbered from 1.
            model: The `ModelInfo.identity` of the model that the means come from.

        Returns:
            The subspace of those components, centred on the mean of the means.

        Raises:
            ValueError: If a component is repeated or the means do not vary along it, or as `geometry.pca` does.

        >>> Subspace.from_means(np.random.default_rng(0).normal(size=(7, 64)), components=(1, 2))
        Subspace(rank=2, d_model=64, model=None)
        """
        chosen = whole_numbers(components, "Components")
        if not chosen or min(chosen) < 1 or len(set(chosen)) < len(chosen):
            raise InputError(f"Components are distinct and numbered from 1, but got {list(chosen)}.")
        points = finite_array(means, "word means", ("word", "d_model"))
        fitted = geometry.pca(points)
        # Past the rank, a direction is arbitrary: the means do not vary along it.
        rank = int(fitted.scores.any(axis=0).sum())
        if max(chosen) > rank:
            raise InputError(
                f"There is no component {max(chosen)}: the means of these {len(points)} words have {rank}."
            )
        return cls(np.asarray(fitted.directions)[[component - 1 for component in chosen]], fitted.mean, model)

    @classmethod
    def from_positions(cls, means: Numbers, graph: Graph, model: str | None = None) -> "Subspace":
        """The graph's own plane: the rows of B in the least-squares fit means ≈ mean + positions · B.

        Args:
            means: [node, d_model].
            graph: The graph whose node i is row i.
            model: The `ModelInfo.identity` of the model that the means come from.

        Returns:
            A subspace with a direction for each independent axis of the positions, centred on the mean.

        Raises:
            ValueError: If the rows do not match the nodes or are not finite, or the means do not vary along some
                axis.
        """
        points = finite_array(means, "word means", ("word", "d_model"))
        positions = finite_array(graph.positions, "graph's positions", ("node", "axis"))
        if len(points) != len(positions):
            raise InputError(f"There are {len(points)} word means for a graph of {len(positions)} nodes.")
        center = points.mean(axis=0)
        positions = positions - positions.mean(axis=0)
        slopes, _, rank, _ = np.linalg.lstsq(positions, points - center, rcond=_DEPENDENT)
        if 0 < rank < len(slopes):  # Nodes on a line have one direction, not a plane.
            slopes = np.linalg.svd(slopes, full_matrices=False).Vh[:rank]
        return cls(slopes, center, model)

    @classmethod
    def random(
        cls,
        d_model: int,
        rank: int,
        seed: int,
        within: "Subspace | None" = None,
        center: Numbers | None = None,
    ) -> "Subspace":
        """A uniformly random subspace, for a placebo.

        Args:
            d_model: The width of the activations.
            rank: The number of directions.
            seed: The same seed gives the same subspace.
            within: A subspace to draw inside. The result takes its model and centre.
            center: [d_model], in place of that centre or the origin.

        Returns:
            The subspace.

        Raises:
            ValueError: If `rank` does not fit, or the widths differ.
        """
        if within is not None and within.d_model != d_model:
            raise InputError(f"d_model is {d_model}, but `within` has width {within.d_model}.")
        room = d_model if within is None else within.rank
        if not 1 <= rank <= room:
            raise InputError(f"A random subspace of {room} dimensions has rank 1 to {room}, not {rank}.")
        draws = np.random.default_rng(seed).standard_normal((rank, room))
        if within is None:
            return cls(draws, center)
        return cls(draws @ within.basis, within.center if center is None else center, within.model)


def _orthonormal(rows: Float[np.ndarray, "rank d"]) -> Float[np.ndarray, "rank d"]:
    rank, width = rows.shape
    if rank > width:
        raise InputError(
            f"The basis has {rank} rows of width {width}, so they cannot be independent. "
            "Give one row per direction: [rank, d_model]."
        )
    q, r = np.linalg.qr(rows.T)
    new_part = np.diag(r)
    dependent = np.flatnonzero(np.abs(new_part) <= _DEPENDENT * np.linalg.norm(rows, axis=1))
    if len(dependent):
        raise InputError(
            f"The basis is rank-deficient: row {dependent[0]} is zero or a combination of the rows "
            "before it. Leave it out."
        )
    return frozen(np.ascontiguousarray((q * np.sign(new_part)).T))
