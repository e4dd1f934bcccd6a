"""Finished pieces of a long job, kept on disk."""

import json
import os
import reprlib
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from overparam.store._files import make_folder, partial_path, read_json, write_json

FORMAT_VERSION = 1
_SUBFOLDER = "overparam-checkpoint"
_SETTINGS = "settings.json"


class Checkpoint:
    """A store of the finished pieces of one job.

    Everything goes into the subfolder ``overparam-checkpoint``, so ``folder`` may hold other
    files. A piece is either whole or absent, however the process ends.

    Parameters
    ----------
    folder : path
        Created if need be.
    settings : mapping of JSON values
        All that decides the pieces' values, with a digest of the data.

    Raises
    ------
    ValueError
        If the folder holds pieces made with other settings.
    """

    def __init__(self, folder: str | os.PathLike[str], settings: Mapping[str, Any]) -> None:
        self._store = make_folder(folder) / _SUBFOLDER
        record = {"format_version": FORMAT_VERSION, "settings": dict(settings)}
        if not any(self._store.glob("*")):
            self._create(record)
        stored = read_json(make_folder(self._store) / _SETTINGS)
        if not isinstance(stored, dict) or stored.get("format_version") != FORMAT_VERSION:
            raise ValueError(
                f"{self._store} is damaged, or was not written by this version of overparam; "
                "use another folder, or delete that one to start again."
            )
        if change := describe_change(stored.get("settings"), record["settings"]):
            raise ValueError(
                f"{self._store.parent} holds a run with other settings or data ({change}); "
                "use another folder, or repeat the first run's settings to resume it."
            )

    @staticmethod
    def exists(folder: Path) -> bool:
        """Return whether a job has been started in ``folder``."""
        return (folder / _SUBFOLDER).is_dir()

    def get(self, key: str) -> Any:
        """Return the piece stored under ``key``, or None if it is still to be computed."""
        return read_json(self._path(key))

    def put(self, key: str, value: Any) -> None:
        """Store a finished piece, a JSON value. Floats come back exactly, NaN and infinity too."""
        write_json(self._path(key), value)

    def _create(self, record: dict[str, Any]) -> None:
        """Make the store with its settings in one step, so that of two rival jobs one wins."""
        staged = make_folder(partial_path(self._store))
        try:
            write_json(staged / _SETTINGS, record)
            with suppress(OSError):  # The name is taken; the caller checks by what.
                staged.rename(self._store)
        finally:
            shutil.rmtree(staged, ignore_errors=True)

    def _path(self, key: str) -> Path:
        return self._store / f"piece-{quote(key, safe='')}.json"


def describe_change(old: Any, new: Any, name: str = "") -> str:
    """Name the first difference between two JSON values; empty if there is none."""
    if json.dumps(old, sort_keys=True) == json.dumps(new, sort_keys=True):
        return ""
    parts = []
    if isinstance(old, dict) and isinstance(new, dict):
        parts = [(old.get(key), new.get(key), f"{name} {key}") for key in old | new]
    elif isinstance(old, list) and isinstance(new, list | tuple) and len(old) == len(new):
        parts = [(*pair, f"{name}[{i}]") for i, pair in enumerate(zip(old, new, strict=True))]
    elif old != new:
        return f"{name.strip() or 'it'} was {reprlib.repr(old)} and is now {reprlib.repr(new)}"
    return next(filter(None, (describe_change(*part) for part in parts)), "")
