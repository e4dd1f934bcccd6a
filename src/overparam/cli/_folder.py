"""The folder for a command's results."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from overparam.cli._console import note
from overparam.cli._run_options import RunOptions


@contextmanager
def results_folder(run: RunOptions, command: str) -> Iterator[Path | None]:
    """Yield ``run.folder(command)``, and keep a default one from commands that run alongside."""
    from overparam.store import expanded

    folder = run.folder(command)
    if folder is None or run.out is not None:
        yield folder and expanded(folder)  # A shell leaves the tilde of --out=~/run alone.
        return
    while not _created(folder):
        folder = run.folder(command) or folder
    try:
        yield folder
    finally:
        with suppress(OSError):  # Only an empty folder goes.
            folder.rmdir()


def _created(folder: Path) -> bool:
    try:
        folder.mkdir()
    except FileExistsError:
        if not folder.exists():  # A broken link, whose name would be offered for ever.
            raise
        return False
    return True


@contextmanager
def resumable(folder: Path | None) -> Iterator[None]:
    """Say how to go on if the work inside the block is cut short."""
    from overparam.store import Checkpoint

    try:
        yield
    except (KeyboardInterrupt, OSError):
        if folder is not None and Checkpoint.exists(folder):
            note(f"Stopped. To resume, repeat the command with --out {folder}")
        raise
