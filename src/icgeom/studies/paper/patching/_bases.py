"""The user's own subspaces, patched beside a random subspace of the words of equal rank."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from icgeom.analysis import Claim, Task
from icgeom.studies import InputError, read_arrays
from icgeom.studies.paper.patching._effects import BASIS, Patching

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


def _subspaces(study: Patching) -> list[str]:
    return [name for name in study.entry.subspaces if name.startswith(BASIS)]


def layer_of(study: Patching, subspace: str) -> int:
    """Where a subspace is judged. Only the user's bases may have a layer of their own."""
    if subspace.startswith(BASIS) and study.entry.bases_layer is not None:
        return study.entry.bases_layer
    return study.entry.layer


def numbers(study: Patching) -> dict[str, Any]:
    bases = {}
    for subspace in _subspaces(study):
        layer = layer_of(study, subspace)
        found = study.beside_placebo(subspace, layer)
        bases[subspace.removeprefix(BASIS)] = {
            "layer": layer,
            "effect": found.value,
            "placebo": found.control,
            "placebo_kind": found.control_label.removeprefix("in "),
        }
    return {"bases": bases} if bases else {}


def claims(study: Patching) -> Iterator[Claim]:
    for place, subspace in enumerate(_subspaces(study), 1):
        yield study.placebo_claim(f"causal_basis{study.part}.{place}", subspace, layer_of(study, subspace))


def findings(study: Patching) -> list[str]:
    return [study.placebo_sentence(subspace, layer_of(study, subspace)) for subspace in _subspaces(study)]
