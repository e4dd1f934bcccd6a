"""How much memory is left, so that a job can be refused or narrowed before it starts."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_ALWAYS_FITS = 2**26
"""Smaller jobs are not checked, since reading the limits would take longer than they do."""
_BLAS_THREAD_BYTES = 80e6
"""The address space of one thread's stack and buffer, in NumPy's OpenBLAS and in SciPy's."""
_BLAS_SHARE = 0.1
"""The share of a limit on the address space that BLAS's threads may reserve."""
_BLAS_LOAD_BYTES = 300e6
"""The address space that NumPy and SciPy's linear algebra need on one thread."""
_BUFFERED_ORDER = 256
"""OpenBLAS multiplies small matrices without its buffer, and those of this order with it."""
_WORKER_BYTES = 200e6
"""The address space of a thread that computes: its stack, its heap and both BLAS buffers."""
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
    in_cgroups = _room_in_cgroups(psutil.Process().memory_info().rss)
    return max(0, int(min(psutil.virtual_memory().available, _address_room(), *in_cgroups)))


def workers_that_fit(wanted: int, piece_bytes: float) -> int:
    """Return how many of the ``wanted`` workers can each hold a piece at once; at least one."""
    fit = min(wanted, _address_room() / (piece_bytes + _WORKER_BYTES))
    return max(1, int(min(fit, available_memory() / piece_bytes) if piece_bytes else fit))


def load_blas_within_limit() -> None:
    """Under ``ulimit -v``, load BLAS and its buffers first, with no more threads than fit.

    Any other failed allocation raises an error, but OpenBLAS retries its own for ever.
    """
    if math.isinf(room := _address_room()):
        return
    require_memory(_BLAS_LOAD_BYTES, "Loading NumPy and SciPy", "raise the limit on memory")
    asked = os.environ.get("OPENBLAS_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS", "")
    threads = max(1, int(_BLAS_SHARE * room / _BLAS_THREAD_BYTES))
    if not (asked.isdecimal() and 0 < int(asked) <= threads):
        os.environ["OPENBLAS_NUM_THREADS"] = str(threads)
    import numpy as np
    from scipy.linalg.blas import dgemm

    square = np.eye(_BUFFERED_ORDER)
    dgemm(1.0, square @ square, square)


def _address_room() -> float:
    """Return the bytes that ``ulimit -v`` and ``ulimit -d`` leave; infinite without them."""
    if not hasattr(psutil, "RLIMIT_AS"):
        return math.inf
    process, room = psutil.Process(), math.inf
    used = process.memory_info()
    for resource, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
        if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
            room = min(room, limit - taken)
    return room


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
