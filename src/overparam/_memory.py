"""Refusing a job that cannot fit in memory before it starts."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_ALWAYS_FITS = 2**26
"""Smaller jobs are not checked, since reading the limits would take longer than they do."""
_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


class _CgroupFiles(NamedTuple):
    """Where one version of Linux's control groups keeps its figures."""

    mount: str
    limit: str
    usage: str
    reclaimable: tuple[str, ...]
    """The entries of ``memory.stat`` that count as usage, but are caches that give way."""


_CGROUP_V1 = _CgroupFiles(
    "memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_inactive_file", "total_active_file"),
)
_CGROUP_V2 = _CgroupFiles(
    "", "memory.max", "memory.current", ("inactive_file", "active_file", "slab_reclaimable")
)


def available_memory() -> int:
    """Return the bytes that this process may still use, under the tightest limit on it."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available, *_room_in_cgroups(used.rss)]
    if hasattr(psutil, "RLIMIT_AS"):
        for resource, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                room.append(limit - taken)
    return max(0, int(min(room)))


def _room_in_cgroups(own_use: int) -> Iterator[int]:
    """Yield what is left under each limit of a container or a batch scheduler."""
    for folder, files in _cgroups():
        try:
            limit = int((folder / files.limit).read_bytes())
        except (OSError, ValueError):  # No limit, which version 2 writes as "max".
            continue
        use = 0
        with suppress(OSError, ValueError):
            use = int((folder / files.usage).read_bytes())
            lines = (folder / "memory.stat").read_text(encoding="ascii").splitlines()
            use -= sum(int(size) for key, size in map(str.split, lines) if key in files.reclaimable)
        yield limit - (use if use > 0 else own_use)


def _cgroups() -> Iterator[tuple[Path, _CgroupFiles]]:
    """Yield the folder of this process's group, and of each group above it."""
    try:
        lines = os.fsdecode(_MEMBERSHIP.read_bytes()).splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            files, group = _CGROUP_V1 if controllers else _CGROUP_V2, Path(path.lstrip("/"))
            for level in (group, *group.parents):
                yield _CGROUP_ROOT / files.mount / level, files


def require_memory(n_bytes: float, job: str, remedy: str) -> None:
    """Raise MemoryError, with the estimate and the remedy, if ``n_bytes`` are not available."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (available := available_memory()):
        digits = 1 if n_bytes - available > 2e8 else 3
        raise MemoryError(
            f"{job} needs about {n_bytes / 1e9:,.{digits}f} GB of memory "
            f"but {available / 1e9:,.{digits}f} GB is available; {remedy}."
        )
