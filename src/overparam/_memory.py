"""Refusing a job that cannot fit in memory before it starts."""

from contextlib import suppress
from pathlib import Path

import psutil

_ALWAYS_FITS = 2**26
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def available_memory() -> int:
    """Return the bytes that this process may still use, under the tightest limit on it."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available]
    if hasattr(psutil, "RLIMIT_AS"):
        address_space = process.rlimit(psutil.RLIMIT_AS)[0]
        if address_space != psutil.RLIM_INFINITY:
            room.append(address_space - used.vms)
    room += [limit - used.rss for limit in _cgroup_limits()]
    return max(0, int(min(room)))


def _cgroup_limits() -> list[int]:
    """Return the limits that a container or a batch scheduler puts on this process."""
    limits = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for level in (group, *group.parents):
                for file in (level / "memory.max", "memory" / level / "memory.limit_in_bytes"):
                    with suppress(OSError, ValueError):
                        limits.append(int((_CGROUP_ROOT / file).read_text()))
    return limits


def require_memory(n_bytes: float, job: str, remedy: str) -> None:
    """Raise MemoryError, with the estimate and the remedy, if ``n_bytes`` are not available."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (available := available_memory()):
        digits = 1 if n_bytes - available > 2e8 else 3
        raise MemoryError(
            f"{job} needs about {n_bytes / 1e9:,.{digits}f} GB of memory "
            f"but {available / 1e9:,.{digits}f} GB is available; {remedy}."
        )
