"""The user's own subspaces, patched beside a placebo of equal rank and norm."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from icgeom.analysis import Claim, Comparison, Task
from icgeom.studies import InputError, read_arrays
from icgeom.studies._causal import LIKE_A_PLACEBO
from icgeom.studies._common import number
from icgeom.studies.patching._effects import BASIS, PLACEBO, Patching

_MOST_BASES = 8
_PYVENE = 'From pyvene, save `torch.save(intervention.rotate_layer.weight.detach(), "das.pt")`.'


def read_bases(task: Task) -> dict[str, Float[np.ndarray, "rank d_model"]]:
    """One basis for each array of the file, whose directions may be its rows or its columns."""
    if (source := task.options.causal.bases) is None:
        return {}
    path, width = os.path.expanduser(source), task.model.d_model
    if path.endswith(".bin"):
        raise InputError(f"`causal.bases` must be arrays, as in .npy, .npz, .safetensors or .pt, not {path}. {_PYVENE}")
    arrays, bases = read_arrays(path), {}
    if raw := [key for key in arrays if "parametrizations." in key]:
        raise InputError(f"{path}: {raw[0]!r} is what a rotation is computed from, and not the rotation. {_PYVENE}")
    if not 1 <= len(arrays) <= _MOST_BASES:
        raise InputError(f"{path} must hold 1 to {_MOST_BASES} bases, not {len(arrays)}.")
    for key, array in arrays.items():
        name, rows = key or Path(path).name.partition(".")[0], np.atleast_2d(array)
        rows = rows if rows.shape[-1] == width else rows.T
        if rows.ndim != 2 or rows.shape[1] != width or not 1 <= len(rows) < width or rows.dtype.kind not in "fiu":
            raise InputError(
                f"{path}: the basis {name!r} has shape {list(array.shape)}, but the model needs numbers of shape "
                f"[rank, {width}] or [{width}, rank], with a rank below {width}."
            )
        if not np.isfinite(rows).all() or np.linalg.matrix_rank(rows.astype(float), rtol=1e-5) < len(rows):
            raise InputError(f"{path}: the directions of the basis {name!r} must be finite and independent.")
        bases[name] = rows.astype(float)
    return bases


def _names(study: Patching) -> list[str]:
    return [name.removeprefix(BASIS) for name in study.entry.subspaces if name.startswith(BASIS)]


def _layer(study: Patching) -> int:
    return study.entry.layer if study.entry.bases_layer is None else study.entry.bases_layer


def _compared(study: Patching) -> dict[str, Comparison]:
    layer, found = _layer(study), {}
    for name in _names(study):
        own, placebo = study.effects(BASIS + name, layer), study.effects(PLACEBO + name, layer)
        found[name] = study.beside(own, placebo, "with a placebo", layer)
    return found


def numbers(study: Patching) -> dict[str, Any]:
    compared = _compared(study).items()
    found = {name: {"layer": _layer(study), "effect": each.value, "placebo": each.control} for name, each in compared}
    return {"bases": found} if found else {}


def claims(study: Patching) -> Iterator[Claim]:
    for place, (name, found) in enumerate(_compared(study).items(), 1):
        text = f"Swapping “{name}” between words of {study.subject} changes the prediction more than a placebo does"
        kind, figure = f"causal_basis{study.part}.{place}", f"patching{study.part}"
        yield found.claim(kind, text, "patch effect", figure=figure, otherwise=LIKE_A_PLACEBO)


def findings(study: Patching) -> Iterator[str]:
    for name, found in _compared(study).items():
        yield (
            f"On {study.subject}, swapping “{name}” at layer {_layer(study)} moves the prediction {found.value} of the "
            f"way to the other word's, and a placebo moves it {number(found.control.value)}."
        )
