"""Running those pieces of a sweep that its checkpoint lacks."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from overparam.jobs._parallel import Progress, run_pieces
from overparam.store import Checkpoint

Job = TypeVar("Job")
Piece = TypeVar("Piece")
Result = TypeVar("Result")


def run_missing(
    work: Callable[[Job, Piece], Result],
    job: Job,
    keys: Mapping[Piece, str],
    store: Checkpoint | None,
    progress: Progress | None,
    **options: Any,
) -> dict[Piece, Result]:
    """Return each piece's result, from ``store`` under its key or else newly computed and stored.

    ``options`` go to `run_pieces`.
    """
    results: dict[Piece, Any] = {piece: store and store.get(key) for piece, key in keys.items()}
    missing = [piece for piece, result in results.items() if result is None]
    resumed = len(keys) - len(missing)
    computed = run_pieces(
        work,
        job,
        missing,
        progress=(lambda done, _: progress(resumed + done, len(keys))) if progress else None,
        finished=(lambda piece, result: store.put(keys[piece], result)) if store else None,
        **options,
    )
    return results | dict(zip(missing, computed, strict=True))
