"""An engine that runs jobs on Dask workers, which share nothing with the client but the network."""

import gc
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import xarray as xr

from icgeom import __version__
from icgeom.config import ModelOptions
from icgeom.errors import InputError
from icgeom.model.backend import Backend
from icgeom.model.describing import local_folder
from icgeom.recording.engines import LocalEngine, RealEngine, dtype_here, load_model, run_units
from icgeom.recording.plan import Engine, Job, NoWorkers
from icgeom.recording.progress import Progress
from icgeom.recording.units import METHOD, Unit

if TYPE_CHECKING:
    from distributed import Client, Future

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 600
_POLL_SECONDS = 1.0
_JOBS_PER_WORKER = 3

# A worker's state: its one loaded model, which its threads take turns to use.
_loaded: dict[tuple[str, str], Backend] = {}
_turn = threading.Lock()


@dataclass(frozen=True)
class _Answer:
    """What a worker sends back for a unit."""

    arrays: xr.Dataset
    device: str
    notices: list[str]


def _model_on_worker(options: ModelOptions, revision: str) -> Backend:
    key = (options.model_dump_json(), revision)
    if key not in _loaded:
        _loaded.clear()
        gc.collect()
        _loaded[key] = load_model(options, revision)
    return _loaded[key]


def _dtype_on_worker(options: ModelOptions, revision: str) -> str:
    with _turn:
        return dtype_here(options, revision) or _model_on_worker(options, revision).dtype


def _run_on_worker(options: ModelOptions, revision: str, method: int, unit: Unit) -> _Answer:
    if method != METHOD:
        raise InputError(f"A worker has icgeom {__version__}, which measures differently. Install the client's.")
    with _turn:
        model = _model_on_worker(options, revision)
        (arrays,) = run_units(model, [unit])
        return _Answer(arrays, model.device, list(model.notices))


@contextmanager
def engines_at(scheduler: str | None, progress: Progress) -> Iterator[Callable[[ModelOptions], Engine]]:
    """Yields a function that makes a model's engine: on the workers of `scheduler`, or here if there is none."""
    if not scheduler:
        yield partial(LocalEngine, progress=progress)
        return
    with _connect(scheduler) as client:
        yield partial(ClusterEngine, progress=progress, client=client)


def _connect(address: str) -> "Client":
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A scheduler needs Dask. In icgeom's folder, run: pip install '.[cluster]'") from None
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). Start one with `dask scheduler`, "
            "or leave out --scheduler to run here."
        ) from None


class ClusterEngine(RealEngine):
    """Keeps a few jobs waiting for each worker. Workers may join and leave meanwhile."""

    def __init__(self, options: ModelOptions, progress: Progress, client: "Client") -> None:
        super().__init__(options, progress)
        self._client = client

    @cached_property
    def dtype(self) -> str:  # type: ignore[override]
        # "auto" depends on the workers' hardware, not the client's. One answer then binds them all.
        question = self._client.submit(_dtype_on_worker, self.options, self.info.revision, pure=False)
        self._wait_for_any([question])
        return question.result()

    def run(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, xr.Dataset]]:
        options = self._options_for_workers()
        revision = self.info.revision
        waiting = iter(jobs)
        running: dict[Future, Job] = {}
        try:
            while True:
                n_workers = max(1, len(self._client.nthreads()))
                room = max(0, _JOBS_PER_WORKER * n_workers - len(running))
                for job in itertools.islice(waiting, room):
                    future = self._client.submit(_run_on_worker, options, revision, METHOD, job.make(), pure=False)
                    running[future] = job
                if not running:
                    return
                for future in self._wait_for_any(list(running)):
                    answer = future.result()
                    self._take_note_of(answer)
                    yield running.pop(future), answer.arrays
        finally:
            self._client.cancel(list(running))

    def _options_for_workers(self) -> ModelOptions:
        pinned = {"dtype": self.dtype}
        if self.backend != "ndif" and local_folder(self.options.name) is None:
            # A worker's own cache may know the same files by another commit.
            pinned["revision"] = self.info.revision
        return self.options.model_copy(update=pinned)

    def _take_note_of(self, answer: _Answer) -> None:
        self.device = f"Dask workers ({answer.device})"
        self.notices = list(dict.fromkeys([*self.notices, *answer.notices]))
        self._announce()

    def _wait_for_any(self, futures: list["Future"]) -> set["Future"]:
        """Those that have finished, once one has. It waits only so long with no worker running."""
        from distributed import wait

        address = self._client.scheduler.address
        deadline = None
        while True:
            with suppress(TimeoutError), self._client.as_current():
                return wait(futures, timeout=_POLL_SECONDS, return_when="FIRST_COMPLETED").done

            if self._has_running_worker():
                deadline = None
            elif deadline is None:
                deadline = time.monotonic() + _WORKER_SECONDS
                self._progress.say(
                    f"The scheduler has no worker running. Waiting {_WORKER_SECONDS} s for `dask worker {address}`."
                )
            elif time.monotonic() > deadline:
                raise NoWorkers(f"No worker joined {address}. Start one and repeat the command: finished work is kept.")

    def _has_running_worker(self) -> bool:
        """A paused worker does not count, and is named to the user."""

        # A local function is sent whole, so the scheduler need have no icgeom.
        def worker_statuses(dask_scheduler: Any) -> dict[str, str]:
            return {address: worker.status.name for address, worker in dask_scheduler.workers.items()}

        statuses = self._client.run_on_scheduler(worker_statuses)
        paused = [address for address, status in statuses.items() if status == "paused"]
        for address in paused:
            self._say_once(
                f"Dask has paused the worker {address}, which is near its memory limit. "
                "Start it again with more memory, or with `--memory-limit 0`."
            )
        return len(paused) < len(statuses)
