"""The edits, each an affine map of low rank, and head ablation."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, get_args

import numpy as np
import torch
from jaxtyping import Float

from icgeom._errors import InputError, did_you_mean
from icgeom.causal._affine import apply_affine
from icgeom.causal._arrays import Numbers, finite_array, frozen, vector_of_width, whole_numbers
from icgeom.causal._subspace import Subspace

Layers = int | Iterable[int]
At = Literal["probe", "all"]
Site = Literal["resid_post", "resid_mid", "attn_out", "mlp_out"]


@dataclass(frozen=True, eq=False)
class Edit:
    """A change to some blocks, at the last position ("probe") or at all of them.

    `site` is a block's output ("resid_post"), the stream between its attention and its MLP
    ("resid_mid"), or what one of those two adds to the stream ("attn_out", "mlp_out").

    An activation x becomes x + strength · (x readᵀ + offset) write, and `keep_only` also adds
    strength · (anchor − x). Build one with this module's functions.
    """

    layers: tuple[int, ...]
    at: At
    strength: float
    model: str | None
    _read: Float[np.ndarray, "rank d"] | None = field(repr=False)
    _offset: Float[np.ndarray, " rank"] = field(repr=False)
    _write: Float[np.ndarray, "rank d"] = field(repr=False)
    _anchor: Float[np.ndarray, " d"] | None = field(default=None, repr=False)
    site: str = "resid_post"

    @property
    def d_model(self) -> int:
        return self._write.shape[1]

    @cached_property
    def fingerprint(self) -> str:
        """A hex digest of everything that decides what the edit does."""
        terms = (self._read, self._offset, self._write, self._anchor)
        shapes = [None if term is None else term.shape for term in terms]
        digest = hashlib.sha256(repr((self.layers, self.at, self.strength, shapes)).encode())
        if self.site != "resid_post":
            digest.update(self.site.encode())
        for term in terms:
            if term is not None:
                digest.update(term.astype("<f8").tobytes())
        return digest.hexdigest()

    def apply(self, activations: Float[torch.Tensor, "*batch d"]) -> Float[torch.Tensor, "*batch d"]:
        """An edited copy of every vector given. `layers` and `at` matter only inside a model."""
        if activations.shape[-1:] != (self.d_model,):
            raise InputError(
                f"The edit has width {self.d_model}, but the activations have shape {list(activations.shape)}."
            )
        read, anchor = (None if term is None else torch.tensor(term) for term in (self._read, self._anchor))
        offset, write = torch.tensor(self._offset), torch.tensor(self._write)
        strength = torch.tensor(self.strength, dtype=torch.float64)
        return apply_affine(activations, read, offset, write, anchor, strength)


@dataclass(frozen=True)
class HeadAblation:
    """Attention heads, as (layer, head), whose output is zeroed at all positions."""

    heads: tuple[tuple[int, int], ...]

    @property
    def fingerprint(self) -> str:
        """A hex digest of the heads."""
        return hashlib.sha256(repr(("heads", self.heads)).encode()).hexdigest()


def swap(
    subspace: Subspace,
    source_mean: Numbers,
    target_mean: Numbers,
    *,
    layers: Layers,
    at: At = "probe",
    strength: float = 1.0,
    site: Site = "resid_post",
) -> Edit:
    """Move the coordinates from one word's mean to another's: x + P(target − source)."""
    source = vector_of_width(source_mean, "source mean", subspace.d_model)
    target = vector_of_width(target_mean, "target mean", subspace.d_model)
    offset = frozen(subspace.basis @ (target - source))
    return Edit(*_placement(layers, at, strength), subspace.model, None, offset, subspace.basis, site=known_site(site))


def interchange(
    subspace: Subspace,
    donor: Numbers,
    *,
    layers: Layers,
    at: At = "probe",
    strength: float = 1.0,
    site: Site = "resid_post",
) -> Edit:
    """Take the coordinates of another activation [d_model]: x + P(donor − x)."""
    offset = frozen(subspace.basis @ vector_of_width(donor, "donor", subspace.d_model))
    read = frozen(-subspace.basis)
    return Edit(*_placement(layers, at, strength), subspace.model, read, offset, subspace.basis, site=known_site(site))


def ablate(
    subspace: Subspace, *, layers: Layers, at: At = "probe", strength: float = 1.0, site: Site = "resid_post"
) -> Edit:
    """Set the coordinates to the centre's: x + P(centre − x)."""
    return interchange(subspace, subspace.center, layers=layers, at=at, strength=strength, site=site)


def keep_only(
    subspace: Subspace, *, layers: Layers, at: At = "probe", strength: float = 1.0, site: Site = "resid_post"
) -> Edit:
    """Set everything but the coordinates to the centre's: centre + P(x − centre)."""
    basis, center = subspace.basis, subspace.center
    offset = frozen(-basis @ center)
    return Edit(*_placement(layers, at, strength), subspace.model, basis, offset, basis, center, site=known_site(site))


def rotate(
    subspace: Subspace,
    angle: float,
    *,
    layers: Layers,
    at: At = "probe",
    strength: float = 1.0,
    site: Site = "resid_post",
) -> Edit:
    """Turn a plane about its centre by `angle` radians, from its first direction towards its second."""
    if subspace.rank != 2:
        raise InputError(f"Only a plane can be rotated, and this subspace has rank {subspace.rank}.")
    radians = finite_array(angle, "angle", ())
    cos, sin = np.cos(radians), np.sin(radians)
    read = frozen(np.array([[cos - 1, -sin], [sin, cos - 1]]) @ subspace.basis)
    offset = frozen(-read @ subspace.center)
    return Edit(*_placement(layers, at, strength), subspace.model, read, offset, subspace.basis, site=known_site(site))


def shift(
    vector: Numbers, *, layers: Layers, at: At = "probe", strength: float = 1.0, site: Site = "resid_post"
) -> Edit:
    """Add a vector [d_model]. It counts as an edit of rank 1."""
    step = finite_array(vector, "vector", ("d_model",))
    length = np.linalg.norm(step, axis=0, keepdims=True)
    direction = frozen(step[None] / (length[0] or 1.0))
    return Edit(*_placement(layers, at, strength), None, None, frozen(length), direction, site=known_site(site))


def placebo(edit: Edit, subspace: Subspace) -> Edit:
    """The same change of coordinates, written into another subspace, so of equal norm at every position."""
    if not isinstance(edit, Edit) or edit._anchor is not None:
        raise InputError(
            "keep_only and ablate_heads have no placebo. Their control is the same edit on a random "
            "subspace, or on random heads."
        )
    if subspace.basis.shape != edit._write.shape:
        raise InputError(
            f"A placebo needs a subspace of the edit's rank and width, {list(edit._write.shape)}, "
            f"not {list(subspace.basis.shape)}."
        )
    if edit.model and subspace.model and edit.model != subspace.model:
        raise InputError(f"The edit was fitted on {edit.model}, but the subspace on {subspace.model}.")
    return replace(edit, _write=subspace.basis, model=edit.model or subspace.model)


def ablate_heads(heads: Iterable[tuple[int, int]]) -> HeadAblation:
    """Zero the output of these (layer, head) pairs, both counted from 0, at all positions."""
    pairs = {whole_numbers(pair, "A head's layer and number") for pair in heads}
    for pair in pairs:
        if len(pair) != 2 or min(pair) < 0:
            raise InputError(f"A head is (layer, head), both counted from 0, not {pair}.")
    return HeadAblation(tuple((layer, head) for layer, head in sorted(pairs)))


def known_site(site: str) -> str:
    if site not in get_args(Site):
        raise InputError(f"Unknown site {site!r}. {did_you_mean(str(site), get_args(Site))}")
    return site


def _placement(layers: Layers, at: At, strength: float) -> tuple[tuple[int, ...], At, float]:
    chosen = tuple(sorted(set(whole_numbers(layers, "Layers"))))
    if not chosen or chosen[0] < 0:
        raise InputError(f"An edit needs one or more layers, counted from 0, not {list(chosen)}.")
    if at not in ("probe", "all"):
        raise InputError(f'An edit applies at "probe" or at "all", not at {at!r}.')
    return chosen, at, float(finite_array(strength, "strength", ()))
