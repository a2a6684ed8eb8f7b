"""Units on Dask workers, which share nothing with the client but the network."""

import gc
import itertools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import xarray as xr

from icgeom import __version__
from icgeom._engine.config import ModelOptions
from icgeom._engine.recording.engines import describe_model, device_here, dtype_here, ignored_by_backend, load_model
from icgeom._engine.recording.progress import Progress
from icgeom._engine.recording.units import METHOD, Job, Unit
from icgeom._errors import InputError
from icgeom.model import ModelInfo
from icgeom.model._interface import Backend

_CONNECT_SECONDS = 10
_JOBS_PER_WORKER = 3

# A worker's state: its one loaded model, which its threads take turns to use.
_loaded: dict[tuple[str, str], Backend] = {}
_turn = threading.Lock()


def _work(options: ModelOptions, revision: str, method: int, unit: Unit) -> tuple[xr.Dataset, list[str]]:
    if method != METHOD:
        raise InputError(f"A worker has icgeom {__version__}, which measures differently. Install the client's.")
    key = (options.model_dump_json(), revision)
    with _turn:
        if key not in _loaded:
            _loaded.clear()
            gc.collect()
            _loaded[key] = load_model(options, revision)
        return unit.run(_loaded[key]), list(_loaded[key].notices)


@contextmanager
def connect(address: str, progress: Progress) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A scheduler needs Dask. In icgeom's folder, run: pip install '.[cluster]'") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). Start one with `dask scheduler`, "
            "or leave out --scheduler to run here."
        ) from None
    with client:
        if not client.nthreads():
            progress.say(f"The scheduler has no worker yet. Waiting for `dask worker {address}`.")
            client.wait_for_workers(1)
        yield client


class ClusterEngine:
    label, is_owned = None, True

    def __init__(self, options: ModelOptions, client: Any) -> None:
        self._options = options
        self._client = client
        self.backend: str = options.backend
        self.notices: list[str] = []
        self.ignored = ignored_by_backend(options)

    @cached_property
    def info(self) -> ModelInfo:
        return describe_model(self._options)

    @cached_property
    def dtype(self) -> str:
        # "auto" depends on the workers' hardware, not the client's. One answer then binds them all.
        return self._client.submit(dtype_here, self._options, pure=False).result()

    @cached_property
    def device(self) -> str:
        return f"Dask workers ({self._client.submit(device_here, self._options, pure=False).result()})"

    def run(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, xr.Dataset]]:
        from distributed import wait

        options = self._options.model_copy(update={"dtype": self.dtype})
        waiting, running = iter(jobs), dict[Any, Job]()
        try:
            while True:
                room = _JOBS_PER_WORKER * max(1, len(self._client.nthreads())) - len(running)
                for job in itertools.islice(waiting, max(0, room)):
                    arguments = (options, self.info.revision, METHOD, job.make())
                    running[self._client.submit(_work, *arguments, pure=False)] = job
                if not running:
                    return
                with self._client.as_current():
                    done = wait(list(running), return_when="FIRST_COMPLETED").done
                for future in done:
                    arrays, notices = future.result()
                    self.notices = list(dict.fromkeys(self.notices + notices))
                    yield running.pop(future), arrays
        finally:
            self._client.cancel(list(running))
