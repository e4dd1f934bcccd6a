"""Writing files so that a crash or a full disk leaves the old contents or the new."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def partial_path(path: Path) -> Path:
    """Return an unused, hidden name beside ``path``."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and move what the block writes there to ``path`` in one step."""
    temporary = partial_path(path)
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise OSError(
            error.errno,
            f"Could not write {path} ({error.strerror or error}); make room or fix the "
            "permissions, then repeat the call.",
        ) from error
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: Path, value: Any, *, indent: int | None = None) -> None:
    """Write ``value`` to ``path`` atomically."""
    with atomic_path(path) as temporary:
        temporary.write_text(json.dumps(value, indent=indent) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    """Return the value in ``path``, or None if the file is absent or is not JSON."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def expanded(path: str | os.PathLike[str]) -> Path:
    """Return ``path`` with a leading ``~`` spelled out, if that names a home folder."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  Path's own method raises if it does not.


def make_folder(folder: str | os.PathLike[str]) -> Path:
    """Create ``folder`` and its parents if need be, and return it."""
    path = expanded(folder)
    try:
        path.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise ValueError(f"{path} is a file, or lies inside one; name a folder.") from None
    return path
