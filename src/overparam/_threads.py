"""Limits on BLAS threads."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

_lock = threading.Lock()
_holders = 0
_limit = ExitStack()


@cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401  The controller sees only libraries that are already loaded.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def blas_threads() -> int:
    """Return how many threads BLAS may use now."""
    libraries = _controller().select(user_api="blas").info()
    return int(min((library["num_threads"] for library in libraries), default=1))


@contextmanager
def single_threaded_blas(when: bool = True) -> Iterator[None]:
    """Run BLAS on one thread inside the block.

    NumPy and SciPy each bring a thread pool, and on small matrices the two fight for the cores.
    The limit holds for the whole process, so it is lifted when the last thread leaves.
    """
    global _holders
    if not when:
        yield
        return
    with _lock:
        if _holders == 0:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _limit.close()
