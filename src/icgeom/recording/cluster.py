"""Units on Dask workers, which share nothing with the client but the network."""

import gc
import itertools
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import xarray as xr

from icgeom import __version__
from icgeom.config import ModelOptions
from icgeom.errors import InputError
from icgeom.model.backend import Backend
from icgeom.model.sources import local_folder
from icgeom.recording.engines import RealEngine, Say, dtype_here, load_model
from icgeom.recording.units import METHOD, Job, Unit, run_units

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 600
_POLL_SECONDS = 1.0
_JOBS_PER_WORKER = 3

# A worker's state: its one loaded model, which its threads take turns to use.
_loaded: dict[tuple[str, str], Backend] = {}
_turn = threading.Lock()


class NoWorkers(InputError):
    """No model of a sweep could run, so the sweep stops."""


def _model(options: ModelOptions, revision: str) -> Backend:
    key = (options.model_dump_json(), revision)
    if key not in _loaded:
        _loaded.clear()
        gc.collect()
        _loaded[key] = load_model(options, revision)
    return _loaded[key]


def _dtype(options: ModelOptions, revision: str) -> str:
    with _turn:
        return dtype_here(options, revision) or _model(options, revision).dtype


def _work(options: ModelOptions, revision: str, method: int, unit: Unit) -> tuple[xr.Dataset, str, list[str]]:
    if method != METHOD:
        raise InputError(f"A worker has icgeom {__version__}, which measures differently. Install the client's.")
    with _turn:
        model = _model(options, revision)
        return run_units(model, [unit])[0], model.device, list(model.notices)


@contextmanager
def connect(address: str) -> Iterator[Any]:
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
        yield client


class ClusterEngine(RealEngine):
    def __init__(self, options: ModelOptions, client: Any, say: Say) -> None:
        super().__init__(options, say)
        self._client = client

    @cached_property
    def dtype(self) -> str:  # type: ignore[override]
        # "auto" depends on the workers' hardware, not the client's. One answer then binds them all.
        (answer,) = self._finished([self._client.submit(_dtype, self._options, self.info.revision, pure=False)])
        return answer.result()

    def _finished(self, futures: list[Any]) -> set[Any]:
        """Waits for one of them at least, but only so long with no worker that works."""
        from distributed import wait

        def states(dask_scheduler: Any) -> list[tuple[str, str]]:  # Local, since the scheduler need have no icgeom.
            return [(address, worker.status.name) for address, worker in dask_scheduler.workers.items()]

        address, alone_since = self._client.scheduler.address, None
        while True:
            with suppress(TimeoutError), self._client.as_current():
                return wait(futures, timeout=_POLL_SECONDS, return_when="FIRST_COMPLETED").done
            statuses = self._client.run_on_scheduler(states)
            for worker in (worker for worker, status in statuses if status == "paused"):
                self._say_once(
                    f"Dask has paused the worker {worker}, which is near its memory limit. "
                    "Start it again with more memory, or with `--memory-limit 0`."
                )
            if any(status != "paused" for _, status in statuses):
                alone_since = None
            elif alone_since is None:
                alone_since = time.monotonic()
                self._say(
                    f"The scheduler has no worker running. Waiting {_WORKER_SECONDS} s for `dask worker {address}`."
                )
            elif time.monotonic() - alone_since > _WORKER_SECONDS:
                raise NoWorkers(f"No worker joined {address}. Start one and repeat the command: finished work is kept.")

    def run(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, xr.Dataset]]:
        options = self._options.model_copy(update={"dtype": self.dtype})
        if options.backend != "ndif" and local_folder(options.name) is None:
            # A worker's own cache may know the same files by another commit.
            options = options.model_copy(update={"revision": self.info.revision})
        waiting, running = iter(jobs), dict[Any, Job]()
        try:
            while True:
                room = _JOBS_PER_WORKER * max(1, len(self._client.nthreads())) - len(running)
                for job in itertools.islice(waiting, max(0, room)):
                    arguments = (options, self.info.revision, METHOD, job.make())
                    running[self._client.submit(_work, *arguments, pure=False)] = job
                if not running:
                    return
                for future in self._finished(list(running)):
                    arrays, device, notices = future.result()
                    self.device = f"Dask workers ({device})"
                    self.notices = list(dict.fromkeys([*self.notices, *notices]))
                    self._announce()
                    yield running.pop(future), arrays
        finally:
            self._client.cancel(list(running))
