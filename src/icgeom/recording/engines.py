"""Where units run. An engine returns arrays; only the calling process writes them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any

import xarray as xr

from icgeom.config import ModelOptions
from icgeom.errors import InputError
from icgeom.model import Model, ModelInfo, NnsightModel, describe
from icgeom.model.backend import Backend
from icgeom.model.devices import choose_device
from icgeom.model.fast_dtype import settled_dtype
from icgeom.recording.units import Job, Unit, run_units

Say = Callable[[str], None]

_PLACEMENT = ["device_map", "chunk", "batch"]


class Engine(ABC):
    info: ModelInfo
    dtype: str
    backend: str
    device = ""  # Empty while no model is loaded.
    notices: Sequence[str] = ()
    ignored: Sequence[str] = ()
    label: str | None = None
    # Whether nobody but icgeom can have changed the model, so that its revision says what it computes.
    is_owned = True

    @abstractmethod
    def run(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, xr.Dataset]]: ...


def describe_model(options: ModelOptions) -> ModelInfo:
    return describe(options.name, revision=options.revision, trust_remote_code=options.trust_remote_code)


def dtype_here(options: ModelOptions, revision: str) -> str | None:
    """None if only the loaded model can tell. NDIF's tells with no weights."""
    return None if options.backend == "ndif" else settled_dtype(options.dtype, choose_device(options.device), revision)


def _no_effect(options: ModelOptions, keys: Iterable[str], where: str) -> list[str]:
    changed = options.model_dump(exclude_defaults=True)
    return [f"`model.{key}` has no effect {where}." for key in keys if key in changed]


def load_model(options: ModelOptions, revision: str, say: Say | None = None) -> Backend:
    shared = options.model_dump(include={"revision", "device", "dtype", "trust_remote_code"})
    model: Backend
    if options.backend == "transformer-lens":
        model = Model.load(options.name, **shared, **options.model_dump(include=set(_PLACEMENT)))
    else:
        model = NnsightModel.load(options.name, remote=options.backend == "ndif", **shared)
        model._client.say = say
    if model.info.revision != revision:
        raise InputError(
            f"{options.name} loaded as revision {model.info.revision}, but the work was planned for "
            f"{revision}. Pin `revision`, or give every worker the same copy."
        )
    return model


class RealEngine(Engine):
    """An engine for the model that the options name."""

    def __init__(self, options: ModelOptions, say: Say) -> None:
        self._options, self.backend, self._say, self._say_once = options, options.backend, say, cache(say)
        unused = {"transformer-lens": [], "nnsight": _PLACEMENT, "ndif": ["device", *_PLACEMENT]}[options.backend]
        self.ignored = _no_effect(options, unused, f"on the {options.backend} back end")

    @cached_property
    def info(self) -> ModelInfo:  # type: ignore[override]
        return describe_model(self._options)

    def _announce(self) -> None:
        self._say_once(f"{self.info.name} runs on {self.device} in {self.dtype}.")
        for notice in self.notices:
            self._say_once(f"warning: {notice}")


class LocalEngine(RealEngine):
    """Runs units in this process, and loads weights only if a unit needs them."""

    def __init__(
        self, options: ModelOptions, model: Any = None, label: str | None = None, say: Say = lambda _: None
    ) -> None:
        super().__init__(options, say)
        if model is not None:
            self._model = model = self._taken(model if isinstance(model, Backend) else Model(model))
            self.info, self.dtype, self.is_owned, self.label = model.info, model.dtype, model.owned, label
            self.backend = "nnsight" if isinstance(model, NnsightModel) else "transformer-lens"
            met: dict[str, object] = {"name": options.name, "dtype": self.dtype, "backend": self.backend}
            met["start_token"] = options.start_token
            unmet = [key for key, value in options if key not in met or met[key] != value]
            self.ignored = _no_effect(options, unmet, "on a model that is loaded already")

    def _taken(self, model: Backend) -> Backend:
        self.device, self.notices = model.device, model.notices
        return model

    @cached_property
    def _model(self) -> Backend:
        return self._taken(load_model(self._options, self.info.revision, self._say))

    @cached_property
    def dtype(self) -> str:  # type: ignore[override]
        return dtype_here(self._options, self.info.revision) or self._model.dtype

    def run(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, xr.Dataset]]:
        model, batch = self._model, list[tuple[Job, Unit]]()
        self._announce()
        for job, following in zip(jobs, [*jobs[1:], None], strict=True):
            unit = job.make()
            batch.append((job, unit))
            has_company = following and following.label == job.label
            if len(batch) >= model.batch or not has_company:
                results = run_units(model, [unit for _, unit in batch])
                self._announce()
                yield from zip([job for job, _ in batch], results, strict=True)
                batch = []
