"""An exhibit on disk. No file is ever replaced."""

import os
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from overparam.gallery._exhibit import Exhibit
from overparam.plots import FIGURE_FORMATS, save_figure
from overparam.store import make_folder, read_json, write_csv, write_json

# The record lands first, so that no other file is left without the proof that it is ours.
_SUFFIXES = ("json", "csv", *FIGURE_FORMATS)


@dataclass(frozen=True)
class Place:
    """Where one recipe's files go: its table, its figure, and a record of settings and caption."""

    folder: Path
    name: str
    settings: dict[str, Any]

    @classmethod
    def checked(cls, folder: Path, name: str, settings: dict[str, Any]) -> Self:
        """Return the place, unless anything but the same run has taken one of its names."""
        place = cls(folder.expanduser(), name, {"recipe": name, **settings})
        place._refuse_foreign_files()
        nearest = next(path for path in (place.folder, *place.folder.parents) if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise ValueError(f"Cannot write into {nearest}; name a folder that you can write to.")
        return place

    def path(self, suffix: str) -> Path:
        return self.folder / f"{self.name}.{suffix}"

    def finished_caption(self) -> str | None:
        """Return the stored caption, if all the files are there."""
        return None if self._missing() else self._record().get("caption")

    def fill(self, exhibit: Exhibit) -> None:
        """Write the files that are missing."""
        with TemporaryDirectory(
            suffix=".partial", prefix=".", dir=make_folder(self.folder)
        ) as temporary:
            draft = Place(Path(temporary), self.name, self.settings)
            record = {"settings": self.settings, "caption": exhibit.caption}
            write_json(draft.path("json"), record, indent=2)
            write_csv(exhibit.table, draft.path("csv"))
            save_figure(exhibit.plot()[0], draft.folder / self.name)
            # The work may have taken hours since the first check.
            self._refuse_foreign_files()
            for suffix in self._missing():
                draft.path(suffix).rename(self.path(suffix))

    def _missing(self) -> list[str]:
        return [suffix for suffix in _SUFFIXES if not os.path.lexists(self.path(suffix))]

    def _record(self) -> dict[str, Any]:
        record = read_json(self.path("json")) if self.path("json").is_file() else None
        return record if isinstance(record, dict) else {}

    def _refuse_foreign_files(self) -> None:
        taken = [suffix for suffix in _SUFFIXES if suffix not in self._missing()]
        if taken and self._record().get("settings") != self.settings:
            raise ValueError(
                f"{self.path(taken[0])} exists, and is not from a run with the same --full, --seed "
                "and --drives; give another folder with --out."
            )
