"""Edits of the residual stream, as frozen values. `icgeom.model` applies them to a model."""

from icgeom.causal.edits import (
    Edit,
    HeadAblation,
    ablate,
    ablate_heads,
    interchange,
    keep_only,
    placebo,
    rotate,
    shift,
    swap,
)
from icgeom.causal.subspace import Subspace

__all__ = [
    "Edit",
    "HeadAblation",
    "Subspace",
    "ablate",
    "ablate_heads",
    "interchange",
    "keep_only",
    "placebo",
    "rotate",
    "shift",
    "swap",
]
