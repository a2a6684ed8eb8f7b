"""How much memory there is, and telling when it has run out. It needs no torch."""

from contextlib import suppress
from pathlib import Path

import psutil

_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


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
