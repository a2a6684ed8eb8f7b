"""Finished runs, gathered into a folder that reads as a sweep's."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from icgeom.errors import InputError
from icgeom.store.files import partial_path
from icgeom.store.folder import RunFolder
from icgeom.store.manifest import Manifest
from icgeom.store.ownership import hold
from icgeom.store.sweep import SweepFolder, SweepRecord, SweptModel, Variant, folder_name


def gather_runs(paths: Sequence[Path], out: Path) -> Path | None:
    """Copy the runs at `paths` into `out`. Returns where different, earlier results in `out` were moved."""
    _require_distinct_runs(paths)
    runs = [RunFolder(path) for path in paths]
    manifests = [run.manifest() for run in runs]
    labels = _labels(paths, manifests)

    folder = SweepFolder(out)
    folder.check_writable()
    with hold(out):
        folder.outputs()  # Marks the folder as icgeom's before anything is copied.
        models = []
        all_variants: dict[str, Variant] = {}
        for label, run, manifest in zip(labels, runs, manifests, strict=True):
            variants = _variants(manifest)
            model = SweptModel(label=label, folder=folder_name(label), work=manifest.work, variants=variants)
            _copy_run(run, manifest, folder.model(model))
            models.append(model)
            all_variants |= variants
        record = SweepRecord(variants=all_variants, models=models, figure_formats=manifests[0].figure_formats)
        return folder.publish(record)


def _require_distinct_runs(paths: Sequence[Path]) -> None:
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("A run is named twice. Give each folder once.")
    for path in paths:
        if SweepFolder(path).record_path.exists():
            raise InputError(f"{path} is a sweep. Give runs, such as the folders in {path / 'models'}.")


def _labels(paths: Sequence[Path], manifests: Sequence[Manifest]) -> list[str]:
    """The models' names if they differ, or else the folders'."""
    names = [manifest.model.name for manifest in manifests]
    if len(set(names)) == len(names):
        return names
    folders = [path.resolve() for path in paths]
    common_parent = os.path.commonpath([folder.parent for folder in folders])
    return [folder.relative_to(common_parent).as_posix() for folder in folders]


def _variants(manifest: Manifest) -> dict[str, Variant]:
    """A run's tasks, as a sweep would describe them."""
    variants = {}
    for name, entry in manifest.tasks.items():
        task, *swept = name.split("+")  # A sweep's run calls its tasks <task>+<word set>+<seed>.
        words = swept[0] if swept else manifest.config["tasks"].get(task, {}).get("words")
        word_set = Path(words).stem if isinstance(words, str) else "list"
        variants[name] = Variant(task=task, word_set=word_set, seed=entry.seed)
    return variants


def _copy_run(run: RunFolder, manifest: Manifest, copy: RunFolder) -> None:
    copy.outputs()
    copy.units.mkdir(exist_ok=True)
    for key in manifest.units:
        _copy_unit(run.verified(key), copy.unit_path(key))
    copy.publish(manifest)


def _copy_unit(source: Path, target: Path) -> None:
    if target.exists() and target.samefile(source):
        return
    partial = partial_path(target)
    try:
        os.link(source, partial)  # A unit never changes, so the two folders can share its bytes.
    except OSError:
        shutil.copyfile(source, partial)
    partial.replace(target)
