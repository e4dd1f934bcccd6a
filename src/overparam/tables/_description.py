"""The account of what was taken from a file."""

from collections.abc import Iterable
from dataclasses import dataclass


def abridge(names: Iterable[object], limit: int = 6) -> str:
    """Join the names with commas, leaving out the middle of a long list."""
    shown = [str(name) for name in names]
    if len(shown) > limit:
        shown[limit - 3 : -1] = ["..."]
    return ", ".join(shown)


def count(number: int, noun: str) -> str:
    """Return the number with its noun, in the plural if need be."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@dataclass(frozen=True)
class Description:
    """What each column of a file was taken for; ``str`` gives it as text.

    Attributes
    ----------
    file : str
        The file's name, without its folder.
    n_rows : int
        The number of rows kept.
    roles : dict
        The names of the columns in each role, such as ``"Target"`` and ``"Features"``.
    index : str or None
        The column that labels the rows.
    ignored : dict
        The reason for leaving out each other column.
    notes : tuple of str
        Rows skipped, cells imputed, and whatever else was decided while reading.
    """

    file: str
    n_rows: int
    roles: dict[str, tuple[str, ...]]
    index: str | None
    ignored: dict[str, str]
    notes: tuple[str, ...]

    def items(self) -> list[tuple[str, str]]:
        """Return the account as pairs of a label and a short text."""
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.ignored.items():
            by_reason.setdefault(reason, []).append(name)
        ignored = "; ".join(f"{_listing(names, 20)} ({why})" for why, names in by_reason.items())
        return [
            ("File", f"{self.file}, {count(self.n_rows, 'row')}"),
            *((role, _listing(names, 6, role)) for role, names in self.roles.items() if names),
            ("Index", self.index or "none"),
            ("Ignored", ignored or "none"),
            *(("Note", note) for note in self.notes),
        ]

    def __str__(self) -> str:
        return "\n".join(f"{label + ':':<9} {text}" for label, text in self.items())


def _listing(names: list[str] | tuple[str, ...], limit: int, role: str = "") -> str:
    noun = "classes" if role == "Classes" else "columns"
    total = f"{len(names):,} {noun}: " if len(names) > limit else ""
    return total + abridge(names, limit)
