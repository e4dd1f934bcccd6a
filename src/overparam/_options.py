"""Options in messages, written as in the interface that is in use: Python or the command line."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

Text = TypeVar("Text")

_NO_VALUE = object()
_on_command_line = False
"""Shared by the whole process, so that a command's worker threads see it too."""


@contextmanager
def command_line() -> Iterator[None]:
    """Write options as flags inside the block."""
    global _on_command_line
    before, _on_command_line = _on_command_line, True
    try:
        yield
    finally:
        _on_command_line = before


def on_command_line() -> bool:
    """Return whether a command is running."""
    return _on_command_line


def by_interface(python: Text, command: Text) -> Text:
    """Return the advice for the interface in use, where the two differ by more than a name."""
    return command if _on_command_line else python


def option(name: str, value: object = _NO_VALUE, *, flag: str | None = None) -> str:
    """Return an argument as the user would type it: ``header_row=3`` or ``--header-row 3``.

    ``flag`` is the command's name for it, where that is not ``name`` with dashes.
    """
    if not _on_command_line:
        return f"{name}=" if value is _NO_VALUE else f"{name}={value!r}"
    flag = flag or f"--{name.replace('_', '-')}"
    if value is _NO_VALUE or value is True:
        return flag
    if value is False:
        return f"--no-{flag[2:]}"
    values = value if isinstance(value, list | tuple) else [value]
    return " ".join(f"{flag} {_quoted(str(each))}" for each in values)


def _quoted(text: str) -> str:
    """Use double quotes, which the shells of Unix and Windows both read, where they suffice."""
    if text and all(char.isalnum() or char in "._-+/:,%=@" for char in text):
        return text
    if sys.platform != "win32" and any(char in text for char in "$`\\!"):
        return shlex.quote(text)
    return '"' + text.replace('"', '\\"') + '"'
