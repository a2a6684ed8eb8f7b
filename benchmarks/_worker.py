"""One method in a process of its own, so that its peak memory is its own."""

import ctypes
import gc
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from _shared import prompt

_loaded: dict[str, Any] = {}


class Measurement(NamedTuple):
    seconds: float
    resting: int  # Bytes in use with the weights loaded.
    peak: int
    result: Any
    cpu_seconds: float


class Worker(ProcessPoolExecutor):
    def __init__(self, method: str, model: str) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"))
        self.ready = self.submit(_load, method, model)

    def measure(self, tokens: int, seeds: range) -> Measurement:
        self.ready.result()
        return self.submit(_measure, tokens, seeds).result()


def _load(method: str, model: str) -> None:
    import _methods
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    _loaded["run"] = getattr(_methods, method)(model)
    _loaded["run"](prompt(16))  # Brings memory-mapped weights in.
    _release_memory()
    _loaded["resting"] = psutil.Process().memory_info().rss


def _measure(tokens: int, seeds: range) -> Measurement:
    from _methods import summary

    _release_memory()
    start, cpu = time.perf_counter(), time.process_time()
    for seed in seeds:
        result = summary(_loaded["run"](prompt(tokens, seed)))
    return Measurement(time.perf_counter() - start, _loaded["resting"], _peak(), result, time.process_time() - cpu)


def _release_memory() -> None:
    """Hand freed memory back and start the peak afresh. Only Linux can, so elsewhere peaks are too high."""
    gc.collect()
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")


def _peak() -> int:
    if sys.platform == "linux":
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
