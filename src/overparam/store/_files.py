"""Writing files so that a crash or a full disk leaves the old contents or the new."""

import errno
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS)
"""What file systems without ``fsync``, such as some network shares, answer."""


def partial_path(path: Path) -> Path:
    """Return an unused, hidden name beside ``path``. It is short, as Windows limits paths."""
    return path.with_name(f".{secrets.token_hex(6)}.partial")


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and move what the block writes there to ``path`` in one step."""
    temporary = partial_path(path)
    try:
        yield temporary
        _sync(temporary)
        temporary.replace(path)
    except OSError as error:
        if isinstance(error.__cause__, OSError):  # A nested block has named its own file.
            raise
        raise OSError(
            error.errno,
            f"Could not write {path} ({error.strerror or error}); make room, fix the permissions "
            "or close the program that has it open, then try again.",
        ) from error
    finally:
        temporary.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    # Windows flushes only a file that is open for writing.
    with path.open("r+b") as file:
        try:
            os.fsync(file.fileno())
        except OSError as error:
            if error.errno not in _CANNOT_SYNC:
                raise


def write_json(path: Path, value: Any, *, indent: int | None = None) -> None:
    """Write ``value`` to ``path`` atomically."""
    with atomic_path(path) as temporary:
        temporary.write_text(json.dumps(value, indent=indent) + "\n", encoding="utf-8", newline="")


def read_json(path: Path) -> Any:
    """Return the value in ``path``, or None if there is no such file or it is not JSON."""
    try:
        return json.loads(path.read_bytes()) if path.is_file() else None
    except (ValueError, RecursionError):
        return None


def expanded(path: str | os.PathLike[str]) -> Path:
    """Return ``path`` with a leading ``~`` replaced, if that names a home folder."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  Path's own method raises if it does not.


def make_folder(folder: str | os.PathLike[str]) -> Path:
    """Create ``folder`` and its parents if need be, and return it."""
    path = expanded(folder)
    check_writable(path)
    path.mkdir(parents=True, exist_ok=True)
    return path


def check_writable(folder: Path) -> None:
    """Raise ValueError unless ``folder`` can be written to, or made."""
    nearest = next(filter(os.path.lexists, (folder, *folder.parents)), None)
    if nearest is not None and not nearest.is_dir():
        raise ValueError(f"{folder} is a file, or lies inside one; name a folder.")
    if nearest is None or not os.access(nearest, os.W_OK):
        raise ValueError(f"Cannot write into {folder}; name a folder that you can write to.")
