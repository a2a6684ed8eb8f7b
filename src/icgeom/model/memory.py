"""How much memory there is, and telling when it has run out. It needs no torch."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from icgeom.errors import InputError

_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")
# Only CUDA has a type of error for it: MPS, cuBLAS, cuDNN and the CPU allocator raise a plain RuntimeError.
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory", "invalid buffer size", "_alloc_failed")


class NoRoomError(InputError):
    """A model's weights do not fit in memory."""


def memory_limit() -> int:
    """The machine's memory, or less if Slurm or a container limits this process's control group, or one above it."""
    limits = [psutil.virtual_memory().total]
    for file in _limit_files():
        with suppress(OSError, ValueError):  # There is no such file, or it says "max".
            limits.append(int(file.read_text()))
    return min(limits)


def _limit_files() -> list[Path]:
    """Where either version of control groups would keep a limit on this process."""
    if not _OWN_GROUPS.exists():
        return []
    files = []
    for line in _OWN_GROUPS.read_text().splitlines():
        own_group = Path(line.split(":", 2)[2].lstrip("/"))
        for group in (own_group, *own_group.parents):
            files.append(_GROUPS / group / "memory.max")
            files.append(_GROUPS / "memory" / group / "memory.limit_in_bytes")
    return files


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError) and any(phrase in str(error).lower() for phrase in _OUT_OF_MEMORY)


@contextmanager
def if_out_of_memory(kind: type[InputError], advice: str) -> Iterator[None]:
    """Inside, running out of memory raises an error of this kind, with this advice."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise kind(advice) from error
        raise
