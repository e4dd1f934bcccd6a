"""The cores of this machine, used through threads at first and through processes if that pays.

Threads start at once and share the data, but small matrices leave them waiting for the
interpreter lock. A process takes a second to start, which short jobs never win back. So each core
is a lane that takes the next piece: the first always works in this process, and the others move
into processes of their own while it does.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeAlias

import psutil
from joblib import parallel_config
from joblib.externals.loky import BrokenProcessPool

from overparam._memory import available_memory
from overparam._threads import single_threaded_blas
from overparam.jobs._process import WorkerProcess

_TRIAL_SECONDS = 0.2
_WORTH_MOVING_SECONDS = 3.0
_BATCH_SECONDS = 0.05
"""Pieces quicker than this travel together, because each trip to a process takes time."""
_BUSY_SHARE = 0.9
"""Threads that keep this share of their cores busy have nothing to gain from processes."""

Batch: TypeAlias = list[tuple[int, Any]]
"""Pieces, or their results, with their positions."""


class Lanes:
    """One run of ``work(piece)`` over the pieces. Without ``threads``, one lane works here."""

    def __init__(
        self, work: Callable[[Any], Any], pieces: Sequence[Any], count: int, *, threads: bool
    ) -> None:
        self._work, self._count, self._threads = partial(_confined, work), count, threads
        self._todo, self._total = deque(enumerate(pieces)), len(pieces)
        self._results: SimpleQueue[Batch | BaseException] = SimpleQueue()
        self._processes: list[WorkerProcess] = []
        self._stopped, self._lock = threading.Event(), threading.Lock()
        self._began, self._cpu_before = time.perf_counter(), time.process_time()

    def run(self) -> Generator[tuple[int, Any]]:
        """Yield each piece's position and result as it ends."""
        try:
            for lane in range(self._count):
                # As daemons, lanes in the middle of a long piece do not hold up Ctrl-C.
                threading.Thread(target=self._lane, args=(lane > 0,), daemon=True).start()
            outstanding = self._total
            while outstanding:
                result = self._results.get()
                if isinstance(result, BrokenProcessPool):
                    raise ChildProcessError(
                        "A worker process died, most likely for lack of memory; "
                        "use fewer jobs, or reduce the largest size."
                    ) from result
                if isinstance(result, BaseException):
                    raise result
                outstanding -= len(result)
                yield from result
        finally:
            self._todo.clear()
            with self._lock:
                self._stopped.set()
            for process in self._processes:
                process.kill()

    def _lane(self, may_move: bool) -> None:
        work: Callable[[Batch], Batch] = self._work
        try:
            if may_move and not self._threads:
                self._stopped.wait(_TRIAL_SECONDS)
                if not (moved := self._in_process()):
                    return
                work, may_move = moved, False
            size = 1
            while batch := self._take(size):
                began = time.perf_counter()
                self._results.put(work(batch))
                quick = time.perf_counter() - began < _BATCH_SECONDS
                size = size + 1 if quick else max(1, size // 2)
                if may_move and self._starved():
                    work, may_move = self._in_process() or work, False
        except BaseException as error:
            self._results.put(error)

    def _take(self, size: int) -> Batch:
        batch = []
        with suppress(IndexError):
            # Towards the end, pieces are shared out singly.
            for _ in range(max(1, min(size, len(self._todo) // (4 * self._count)))):
                batch.append(self._todo.popleft())
        return batch

    def _starved(self) -> bool:
        """Return whether the threads leave cores idle, with much of the job still ahead."""
        elapsed, waiting = time.perf_counter() - self._began, len(self._todo)
        busy = (time.process_time() - self._cpu_before) / (self._count * elapsed)
        ahead = elapsed * waiting / (self._total - waiting)
        return elapsed > _TRIAL_SECONDS and busy < _BUSY_SHARE and ahead > _WORTH_MOVING_SECONDS

    def _in_process(self) -> Callable[[Batch], Batch] | None:
        """Hand the job to a new process, and return its stand-in; None if that cannot be done."""
        try:
            with self._lock:
                copies = (len(self._processes) + 2) * psutil.Process().memory_info().rss
                if self._stopped.is_set() or not self._todo or copies > available_memory():
                    return None
                self._processes.append(process := WorkerProcess())
                ready = process.start(self._work)
            ready.result()
        except Exception:  # The job cannot be pickled, say. The first lane still finishes it.
            return None
        return process.run


def _confined(work: Callable[[Any], Any], batch: Batch) -> Batch:
    """Run pieces without BLAS threads or processes of their own; the cores are taken."""
    with single_threaded_blas(), parallel_config("threading"):
        return [(index, work(piece)) for index, piece in batch]
