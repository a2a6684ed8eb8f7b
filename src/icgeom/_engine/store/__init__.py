"""The run folder: a manifest, and one immutable file per unit of work."""

from icgeom._engine.store.files import json_text, netcdf_bytes, plain, write_atomically
from icgeom._engine.store.folder import RunFolder, hold
from icgeom._engine.store.manifest import FORMAT, ConditionEntry, GraphEntry, Manifest, ModelEntry, RuleEntry, TaskEntry
from icgeom._engine.store.sweep import SweepFolder, SweepRecord, SweptModel, Variant, folder_name
