"""A subspace of the residual stream, and the ways to fit one."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from icgeom import geometry
from icgeom._errors import InputError
from icgeom.causal._arrays import Numbers, finite_array, frozen, vector_of_width, whole_numbers
from icgeom.graphs import Graph

# Activations are float32 at best, so directions closer than this are one direction.
_DEPENDENT = 1e-6


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Subspace:
    """An orthonormal basis [rank, d_model] and a centre.

    The rows are orthonormalised in order, so an orthonormal basis stays as it is. Ablation and
    rotation are about `center`, by default the origin. `model` is the `ModelInfo.identity` of the
    model that the basis was fitted on: any other model then refuses its edits.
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
        return self.basis.shape[0]

    @property
    def d_model(self) -> int:
        return self.basis.shape[1]

    def __repr__(self) -> str:
        return f"Subspace(rank={self.rank}, d_model={self.d_model}, model={self.model!r})"

    @classmethod
    def from_means(cls, means: Numbers, components: Iterable[int] = (3, 4), model: str | None = None) -> "Subspace":
        """Principal components of word means [word, d_model], numbered from 1, about their mean."""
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
        """The graph's own plane: the rows of B in the least-squares fit means ≈ mean + positions · B."""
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
        """A uniformly random subspace. Drawn `within` another, it takes that one's model and centre."""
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
