"""The run folder: a manifest, and one immutable file per unit of work."""

from icgeom._store.files import json_text, netcdf_bytes, plain, write_atomically
from icgeom._store.folder import DamagedUnit, RunFolder, hold
from icgeom._store.manifest import (
    FORMAT,
    CausalEntry,
    ConditionEntry,
    GraphEntry,
    Manifest,
    MechanismEntry,
    ModelEntry,
    TaskEntry,
)
from icgeom._store.sweep import SweepFolder, SweepRecord, SweptModel, Variant, folder_name

__all__ = [
    "FORMAT",
    "CausalEntry",
    "ConditionEntry",
    "DamagedUnit",
    "GraphEntry",
    "Manifest",
    "MechanismEntry",
    "ModelEntry",
    "RunFolder",
    "SweepFolder",
    "SweepRecord",
    "SweptModel",
    "TaskEntry",
    "Variant",
    "folder_name",
    "hold",
    "json_text",
    "netcdf_bytes",
    "plain",
    "write_atomically",
]
