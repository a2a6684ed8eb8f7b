"""Finished runs, gathered into a folder that reads as a sweep's."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from icgeom.errors import InputError
from icgeom.store.files import PARTIAL
from icgeom.store.folder import RunFolder, hold
from icgeom.store.manifest import Manifest
from icgeom.store.sweep import SweepFolder, SweepRecord, SweptModel, Variant, folder_name


def gather_runs(paths: Sequence[Path], out: Path) -> Path | None:
    """The runs are only read. Returns where different, earlier results in `out` were moved."""
    places = [path.resolve() for path in paths]
    if len(set(places)) < len(places):
        raise InputError("A run is named twice. Give each folder once.")
    if sweep := next((path for path in paths if SweepFolder(path).record_path.exists()), None):
        raise InputError(f"{sweep} is a sweep. Give runs, such as the folders in {sweep / 'models'}.")
    runs, folder = [RunFolder(path) for path in paths], SweepFolder(out)
    manifests = [run.manifest() for run in runs]
    folder.check_writable()
    with hold(out):
        folder.outputs()
        models = []
        for label, run, manifest in zip(_labels(places, manifests), runs, manifests, strict=True):
            model = SweptModel(label=label, folder=folder_name(label), work=manifest.work, variants=_variants(manifest))
            _copy(run, manifest, folder.model(model))
            models.append(model)
        variants = {name: variant for model in models for name, variant in (model.variants or {}).items()}
        return folder.publish(SweepRecord(variants=variants, models=models, figure_formats=manifests[0].figure_formats))


def _labels(places: Sequence[Path], manifests: Sequence[Manifest]) -> list[str]:
    """The models' names if they differ, or else the folders'."""
    names, shared = (
        [manifest.model.name for manifest in manifests],
        os.path.commonpath([each.parent for each in places]),
    )
    return names if len(set(names)) == len(names) else [each.relative_to(shared).as_posix() for each in places]


def _variants(manifest: Manifest) -> dict[str, Variant]:
    def variant(name: str, seed: int) -> Variant:
        task, *swept = name.split("+")  # A sweep's run calls its tasks <task>+<word set>+<seed>.
        words = swept[0] if swept else manifest.config["tasks"].get(task, {}).get("words")
        return Variant(task=task, word_set=Path(words).stem if isinstance(words, str) else "list", seed=seed)

    return {name: variant(name, task.seed) for name, task in manifest.tasks.items()}


def _copy(run: RunFolder, manifest: Manifest, copy: RunFolder) -> None:
    copy.outputs()
    copy.units.mkdir(exist_ok=True)
    for key in manifest.units:
        source, target = run.verified(key), copy.unit_path(key)
        if target.exists() and target.samefile(source):
            continue
        partial = target.with_name(target.name + PARTIAL)
        try:
            os.link(source, partial)  # A unit never changes, so the two folders can share its bytes.
        except OSError:
            shutil.copyfile(source, partial)
        partial.replace(target)
    copy.publish(manifest)
