"""Where units run. An engine returns arrays; only the calling process writes them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Protocol

import xarray as xr

from icgeom._engine.config import ModelOptions
from icgeom._engine.recording.units import Job, Unit, run_units
from icgeom._errors import InputError
from icgeom.model import Model, ModelInfo, NnsightModel, describe
from icgeom.model._devices import choose_device
from icgeom.model._fast_dtype import settled_dtype
from icgeom.model._interface import Backend

Say = Callable[[str], None]

_PLACEMENT = ["device_map", "chunk", "batch"]


class Engine(Protocol):
    @property
    def info(self) -> ModelInfo: ...
    @property
    def dtype(self) -> str: ...
    @property
    def backend(self) -> str: ...
    @property
    def device(self) -> str: ...
    @property
    def notices(self) -> Sequence[str]: ...
    @property
    def ignored(self) -> Sequence[str]: ...
    @property
    def label(self) -> str | None: ...
    @property
    def is_owned(self) -> bool: ...
    def run(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, xr.Dataset]]: ...


def describe_model(options: ModelOptions) -> ModelInfo:
    return describe(options.name, revision=options.revision, trust_remote_code=options.trust_remote_code)


def dtype_here(options: ModelOptions, revision: str) -> str | None:
    """None if only the loaded model can tell. NDIF's tells with no weights."""
    return None if options.backend == "ndif" else settled_dtype(options.dtype, choose_device(options.device), revision)


class Announcer:
    """Says where a model runs, and each notice of it, as soon as they are known and only once."""

    def __init__(self, say: Say) -> None:
        self._say, self._said = say, set[str]()

    def __call__(self, name: str, device: str, dtype: str, notices: Iterable[str]) -> None:
        for text in (f"{name} runs on {device} in {dtype}.", *(f"warning: {notice}" for notice in notices)):
            if text not in self._said:
                self._said.add(text)
                self._say(text)


def ignored_by_backend(options: ModelOptions) -> list[str]:
    unused = {"transformer-lens": [], "nnsight": _PLACEMENT, "ndif": ["device", *_PLACEMENT]}[options.backend]
    return _no_effect(options, unused, f"on the {options.backend} back end")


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


class LocalEngine:
    """Runs units in this process, and loads weights only if a unit needs them."""

    def __init__(
        self, options: ModelOptions, model: Any = None, label: str | None = None, say: Say = lambda _: None
    ) -> None:
        self._options, self.label = options, label
        self._say, self._announce = say, Announcer(say)
        self._model: Backend | None = None
        self.backend: str = options.backend
        self.ignored = ignored_by_backend(options)
        if model is not None:
            self._model = model if isinstance(model, Model | NnsightModel) else Model(model)
            self.backend = "nnsight" if isinstance(model, NnsightModel) else "transformer-lens"
            met = {"name": options.name, "dtype": self.dtype, "backend": self.backend}
            unmet = [key for key, value in options if key not in met or met[key] != value]
            self.ignored = _no_effect(options, unmet, "on a model that is loaded already")

    @cached_property
    def info(self) -> ModelInfo:
        return self._model.info if self._model else describe_model(self._options)

    @cached_property
    def dtype(self) -> str:
        if self._model:
            return self._model.dtype
        return dtype_here(self._options, self.info.revision) or self._loaded().dtype

    @property
    def likely_dtype(self) -> str:
        """With no weights loaded. Only "fast" can still turn out otherwise."""
        return dtype_here(self._options, self.info.revision) or "bfloat16"

    @property
    def fills_memory(self) -> bool:
        """Whether all the weights would lie in this machine's own memory."""
        return self._options.device_map is None and choose_device(self._options.device) == "cpu"

    @property
    def device(self) -> str:
        """Empty while no model is loaded."""
        return self._model.device if self._model else ""

    @property
    def is_owned(self) -> bool:
        """Whether nobody but icgeom can have changed the model, so that its revision says what it computes."""
        return self._model is None or self._model.owned

    @property
    def notices(self) -> Sequence[str]:
        return self._model.notices if self._model else ()

    def _loaded(self) -> Backend:
        if self._model is None:
            self._model = load_model(self._options, self.info.revision, self._say)
        return self._model

    def run(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, xr.Dataset]]:
        model = self._loaded()
        self._announce(model.info.name, model.device, model.dtype, model.notices)
        batch: list[tuple[Job, Unit]] = []
        for job, following in zip(jobs, [*jobs[1:], None], strict=True):
            unit = job.make()
            batch.append((job, unit))
            has_company = following and following.label == job.label
            if len(batch) >= model.batch or not has_company:
                results = run_units(model, [unit for _, unit in batch])
                self._announce(model.info.name, model.device, model.dtype, model.notices)
                yield from zip([job for job, _ in batch], results, strict=True)
                batch = []
