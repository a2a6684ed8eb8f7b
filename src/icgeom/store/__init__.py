"""The run folder: a manifest, and one immutable file per unit of work."""

from icgeom.store.files import json_text, netcdf_bytes, plain, write_atomically
from icgeom.store.folder import RunFolder, hold
from icgeom.store.manifest import FORMAT, ConditionEntry, GraphEntry, Manifest, ModelEntry, RuleEntry, TaskEntry
from icgeom.store.sweep import SweepFolder, SweepRecord, SweptModel, Variant, folder_name
