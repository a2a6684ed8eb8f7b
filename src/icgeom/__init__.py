"""Measure, control and patch the geometry that language models build in context."""

import random
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from icgeom.checking import Check, check
    from icgeom.pipeline import from_activations, run, sweep
    from icgeom.results import Results, SweepResults

__version__ = "0.1.0"
__all__ = ["Check", "Results", "SweepResults", "check", "from_activations", "run", "sweep"]

# The module that defines each name.
_HOMES = {
    "check": "checking",
    "Check": "checking",
    "Results": "results",
    "SweepResults": "results",
    "run": "pipeline",
    "sweep": "pipeline",
    "from_activations": "pipeline",
}
_SUBMODULES = ("analysis", "causal", "dull", "geometry", "graphs", "model", "plots", "samplers", "studies")


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the metrics work where torch and plotly are not installed.
    if name in _HOMES:
        state = random.getstate()  # Importing rich draws from it, which would shift a user's seeded stream.
        home = import_module(f"icgeom.{_HOMES[name]}")
        random.setstate(state)
        return getattr(home, name)
    if name in _SUBMODULES:
        return import_module(f"icgeom.{name}")
    raise AttributeError(f"module 'icgeom' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBMODULES, "__version__"])
