"""Finished pieces of a long job, kept on disk."""

import json
import os
import reprlib
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from overparam._options import by_interface
from overparam.store._files import expanded, make_folder, partial_path, read_json, write_json

FORMAT_VERSION = 1
SUBFOLDER = "overparam-checkpoint"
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
        self._store = make_folder(folder) / SUBFOLDER
        record = {"format_version": FORMAT_VERSION, "settings": dict(settings)}
        if not (self._store / _SETTINGS).exists() and not any(self._store.glob("piece-*")):
            self._create(record)
        if (stored := self.stored_settings(folder)) is None:
            raise ValueError(
                f"{self._store} is damaged, or was not written by this version of overparam; "
                f"{another_folder()}, or delete that one to start again."
            )
        if change := describe_change(stored, record["settings"]):
            raise ValueError(
                f"{self._store.parent} holds a run with other settings or data ({change}); "
                f"{another_folder()}, or repeat the first run's settings to resume it."
            )

    @staticmethod
    def exists(folder: Path) -> bool:
        """Return whether a job has been started in ``folder``."""
        return (folder / SUBFOLDER).is_dir()

    @staticmethod
    def stored_settings(folder: str | os.PathLike[str]) -> dict[str, Any] | None:
        """Return the settings of the job in ``folder``, or None if there are none to read."""
        match read_json(expanded(folder) / SUBFOLDER / _SETTINGS):
            case {"format_version": version, "settings": dict(found)} if version == FORMAT_VERSION:
                return found
        return None

    def keys(self) -> set[str]:
        """Return the keys of the pieces that are stored."""
        return {unquote(path.stem[len("piece-") :]) for path in self._store.glob("piece-*.json")}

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
            try:
                staged.rename(self._store)
            except OSError:
                # A rival has won, or the folder was there without settings. Windows renames
                # nothing onto a folder, even an empty one, nor onto a file, which keeps one winner.
                if not (make_folder(self._store) / _SETTINGS).exists():
                    with suppress(FileExistsError):
                        (staged / _SETTINGS).rename(self._store / _SETTINGS)
        finally:
            shutil.rmtree(staged, ignore_errors=True)

    def _path(self, key: str) -> Path:
        return self._store / f"piece-{quote(key, safe='')}.json"


def checkpoint_part(folder: Path, name: str) -> Path:
    """Return the folder for the checkpoint of an earlier step of the job in ``folder``."""
    return folder / SUBFOLDER / name


def another_folder() -> str:
    """Return the advice for a folder that is taken."""
    return by_interface("use another folder", "give another folder with --out")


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
