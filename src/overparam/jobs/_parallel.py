"""Independent pieces of work, on threads, processes or a cluster."""

import numbers
import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any, Literal, TypeAlias, TypeVar

from overparam._memory import available_memory
from overparam._threads import single_threaded_blas
from overparam.store import Checkpoint

Shared = TypeVar("Shared")
Piece = TypeVar("Piece")
Result = TypeVar("Result")

Progress: TypeAlias = Callable[[int, int], None]
"""Called with the number of finished pieces and their total."""


def run_pieces(
    work: Callable[[Shared, Piece], Result],
    shared: Shared,
    pieces: Sequence[Piece],
    *,
    n_jobs: int | None,
    prefer: Literal["threads", "processes"] = "threads",
    progress: Progress | None = None,
    piece_bytes: float = 0.0,
    checkpoint: Checkpoint | None = None,
    key: Callable[[Piece], str] = str,
    keep: Callable[[Result], bool] = lambda _: True,
    finished: Callable[[Piece, Result], None] | None = None,
) -> list[Result]:
    """Return ``work(shared, piece)`` for each piece, in order.

    Parameters
    ----------
    work : module-level function
    shared : object
        The data, which reaches each worker once.
    pieces : sequence
    n_jobs : int or None
        As in joblib. An enclosing ``joblib.parallel_config`` chooses the backend.
    prefer : {"threads", "processes"}
        Whether pieces may share this process.
    progress : callable, optional
        Called after each computed piece. Stored pieces count as finished.
    piece_bytes : float
        The memory of one piece. Fewer than ``n_jobs`` run at once if they would not all fit.
    checkpoint : Checkpoint, optional
        Pieces that it holds are not computed, and each other one is stored as soon as it ends.
        Results must then be JSON values other than None.
    key : callable
        A piece's name in the checkpoint.
    keep : callable
        Whether to store a result. A failure that is not stored is tried again next time.
    """
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs={n_jobs!r} is not valid; use a count, or -1 for every core.")
    results: list[Any] = [checkpoint and checkpoint.get(key(piece)) for piece in pieces]
    missing = [index for index, result in enumerate(results) if result is None]
    if not missing:
        return results
    todo = [pieces[index] for index in missing]
    if sklearn := sys.modules.get("sklearn"):
        work = partial(_configured, sklearn.get_config(), work)
    if backend := _dask_backend():
        from overparam.jobs._dask_tasks import run_on_cluster

        computed = run_on_cluster(backend.client, backend.submit_kwargs, work, shared, todo)
    else:
        computed = _run_here(work, shared, todo, n_jobs, prefer, piece_bytes)
    with single_threaded_blas(), closing(computed):
        for done, (position, result) in enumerate(computed, len(pieces) - len(todo) + 1):
            results[missing[position]] = result
            if checkpoint and keep(result):
                checkpoint.put(key(todo[position]), result)
            if finished:
                finished(todo[position], result)
            if progress:
                progress(done, len(pieces))
    return results


def on_cluster() -> bool:
    """Return whether `run_pieces` would send its work to Dask, whose memory is not this one's."""
    return _dask_backend() is not None


def _configured(
    config: dict[str, Any], work: Callable[[Shared, Piece], Result], shared: Shared, piece: Piece
) -> Result:
    """Work under the caller's scikit-learn settings, which no other thread or process inherits."""
    # A job that holds an estimator has loaded scikit-learn by now; others need not wait for it.
    if "sklearn" not in sys.modules:
        return work(shared, piece)
    from sklearn import config_context

    with config_context(**config):
        return work(shared, piece)


def _dask_backend() -> Any:
    from joblib.parallel import get_active_backend

    backend, _ = get_active_backend()
    return backend if hasattr(backend, "client") and hasattr(backend, "submit_kwargs") else None


def _run_here(
    work: Callable[[Shared, Piece], Result],
    shared: Shared,
    pieces: Sequence[Piece],
    n_jobs: int | None,
    prefer: str,
    piece_bytes: float,
) -> Generator[tuple[int, Result]]:
    from joblib import effective_n_jobs
    from joblib.parallel import get_active_backend

    from overparam.jobs._lanes import Lanes

    workers = min(effective_n_jobs(n_jobs), len(pieces))
    if piece_bytes and workers > 1:
        workers = max(1, min(workers, int(available_memory() / piece_bytes)))
    if workers == 1:
        return ((index, work(shared, piece)) for index, piece in enumerate(pieces))
    # Only a backend that the user chose is the same whatever we prefer.
    if get_active_backend(prefer="threads")[0] is get_active_backend(prefer="processes")[0]:
        return _run_on_backend(work, shared, pieces, workers)
    return Lanes(partial(work, shared), pieces, workers, threads=prefer == "threads").run()


def _run_on_backend(
    work: Callable[[Shared, Piece], Result], shared: Shared, pieces: Sequence[Piece], workers: int
) -> Generator[tuple[int, Result]]:
    from joblib import Parallel, delayed
    from joblib.parallel import get_active_backend

    streams = get_active_backend()[0].supports_return_generator
    # Batches would hold finished pieces back from the checkpoint.
    parallel = Parallel(
        workers, batch_size=1, return_as="generator_unordered" if streams else "list"
    )
    results = parallel(delayed(_numbered)(work, shared, *item) for item in enumerate(pieces))
    try:
        for result in results:  # noqa: UP028  Delegating would close `results` with a warning.
            yield result
    except GeneratorExit:
        # joblib drops the remaining pieces quietly on any exception but this one.
        if streams:
            with suppress(InterruptedError):
                results.throw(InterruptedError())


def _numbered(
    work: Callable[[Shared, Piece], Result], shared: Shared, index: int, piece: Piece
) -> tuple[int, Result]:
    with single_threaded_blas():
        return index, work(shared, piece)
