"""Pieces of work as Dask tasks.

joblib's own Dask backend scatters the data to one worker and waits for ever if that worker dies,
and a broadcast fails if any worker has just died. Here the scheduler keeps the data, and each
worker, present or future, fetches it once.
"""

import threading
import time
import uuid
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from distributed import KilledWorker, SchedulerPlugin, as_completed, get_worker
from distributed.protocol.pickle import dumps, loads
from distributed.utils import sync

_PART_BYTES = 2**26
"""The data travels in parts, since one message cannot hold more than a few gigabytes."""
_POLL_SECONDS = 1.0

_held: dict[str, Callable[[Any], Any]] = {}
"""On a worker, each running job with its data."""
_fetching = threading.Lock()


def run_on_cluster(
    client: Any,
    options: dict[str, Any],
    work: Callable[[Any], Any],
    pieces: Sequence[Any],
) -> Generator[tuple[int, Any]]:
    """Yield each piece's position and result as it ends. ``options`` go to ``client.submit``."""
    job = f"overparam-{uuid.uuid4().hex}"
    pending: dict[Any, int] = {}
    client.register_plugin(_Cleaner(job, client.id), name=job)
    try:
        _publish(client, job, dumps(work))
        for index, piece in enumerate(pieces):
            pending[client.submit(_run_piece, job, piece, key=(job, index), **options)] = index
        for future in as_completed(pending, loop=client.loop):
            yield pending.pop(future), future.result()
    except KilledWorker as error:
        raise ChildProcessError(
            "One piece of the job ended every worker that tried it, most likely for lack of "
            "memory; give each worker more memory or fewer threads, or reduce the largest size."
        ) from error
    except CancelledError as error:
        raise ConnectionError(
            "The Dask scheduler was lost or cancelled the job; start it again and repeat the call."
        ) from error
    finally:
        if client.status == "running":
            client.cancel(list(pending))
            client.set_metadata(job, {})
            client.unregister_scheduler_plugin(job)


@dataclass(eq=False)
class _Cleaner(SchedulerPlugin):
    """Takes a job's data off the scheduler if its client leaves first, as when it is killed."""

    job: str
    owner: str

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self.owner:
            scheduler.set_metadata([self.job], {})
            scheduler.remove_plugin(self.job)


def _publish(client: Any, job: str, payload: bytes) -> None:
    starts = range(0, len(payload), _PART_BYTES)
    for part, start in enumerate(starts):
        client.set_metadata([job, str(part)], payload[start : start + _PART_BYTES])
    client.set_metadata([job, "parts"], len(starts))


def _run_piece(job: str, piece: Any) -> Any:
    with _fetching:
        if (work := _held.get(job)) is None:
            read = partial(_read, get_worker(), job)
            work = _held[job] = loads(b"".join(read(str(part)) for part in range(read("parts"))))
            threading.Thread(target=_release_when_over, args=(read, job), daemon=True).start()
    return work(piece)


def _read(worker: Any, job: str, key: str) -> Any:
    """Return what `_publish` stored, or 0 once the job is over."""
    return sync(worker.loop, worker.scheduler.get_metadata, keys=[job, key], default=0)


def _release_when_over(read: Callable[[str], Any], job: str) -> None:
    with suppress(Exception):  # A scheduler that does not answer has ended the job too.
        while read("parts"):
            time.sleep(_POLL_SECONDS)
    del _held[job]
