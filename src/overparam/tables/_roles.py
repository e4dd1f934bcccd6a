"""Deciding what each column is for."""

from dataclasses import dataclass

import numpy as np

from overparam._options import by_interface, option
from overparam.tables._cells import Cells
from overparam.tables._description import abridge
from overparam.tables._identifiers import find_identifiers, find_row_numbers, find_subjects
from overparam.tables._times import Clock, TimeChoice, choose_clock, find_clocks

_COLUMN_OPTIONS = ("target", "drop", "keep", "one_hot", "groups", "index")


@dataclass(frozen=True)
class Request:
    """What the user said about the columns."""

    target: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    one_hot: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    index: tuple[str, ...] = ()
    time: TimeChoice = None
    finds_groups: bool = True

    def by_option(self) -> dict[str, tuple[str, ...]]:
        """Return the names under the name of their option."""
        return {name: getattr(self, name) for name in _COLUMN_OPTIONS}

    @property
    def names(self) -> list[str]:
        """Every name, the targets first."""
        names = [name for names in self.by_option().values() for name in names]
        return [*names, self.time] if self.time else names

    @property
    def labels(self) -> list[str]:
        """The names of the columns whose spelling matters, even where they hold numbers."""
        return [*self.one_hot, *self.groups, *self.index]


@dataclass(frozen=True)
class Roles:
    """Column positions by role, and the reason for each column that has none."""

    targets: list[int]
    numeric: list[int]
    categorical: list[int]
    groups: int | None
    index: int | None
    clock: Clock | None
    ignored: dict[str, str]


def assign_roles(cells: Cells, request: Request) -> Roles:
    """Return the roles, with every measured number that has no other role a feature."""
    found = _find_columns(cells, request)
    named = {column for name, columns in found.items() if name != "keep" for column in columns}
    clocks = find_clocks(cells)
    reasons = _reasons_to_leave_out(cells, named, set(found["keep"]), clocks)
    numeric = [c for c in range(len(cells.names)) if c not in named and c not in reasons]
    categorical = [column for column in found["one_hot"] if column not in found["drop"]]

    suspects = [column for column in numeric if column not in found["keep"]]
    identifiers = dict.fromkeys(find_row_numbers(cells, suspects, found["target"]), "a counter")
    identifiers |= find_identifiers(cells, suspects)
    if len(identifiers) == len(numeric) and not categorical:
        # A table with nothing else to predict from, such as x = 1, 2, 3, has no counter.
        identifiers = {c: what for c, what in identifiers.items() if what != "a counter"}
    reasons |= {
        c: f"{what}; {option('keep')} makes it a feature" for c, what in identifiers.items()
    }
    numeric = [column for column in numeric if column not in identifiers]
    groups = next(iter(found["groups"]), None)
    if groups is None and request.finds_groups:
        used = {*found["target"], *found["keep"], *categorical, *cells.id_columns}
        groups = find_subjects(cells, (c for c in range(len(cells.names)) if c not in used))
        if groups is not None:
            reasons.pop(groups, None)
            numeric = [column for column in numeric if column != groups]
            cells.notes.append(
                f"Rows with the same {cells.names[groups]} stay in one fold; "
                f"{turned_off('groups')} lets them part."
            )
    if not numeric and not categorical:
        raise ValueError(
            f"No column is left as a feature (the columns are {abridge(cells.names)}); check "
            f"{option('separator')} and {option('drop')}, encode text with {option('one_hot')}, "
            f"or use a date or an identifier with {option('keep')}."
        )
    reasons = dict.fromkeys(found["drop"], "dropped") | dict(sorted(reasons.items()))
    return Roles(
        targets=found["target"],
        numeric=numeric,
        categorical=categorical,
        groups=groups,
        index=next(iter(found["index"]), None),
        clock=choose_table_clock(cells, clocks, request.time, found["target"]),
        ignored={cells.names[column]: reason for column, reason in reasons.items()},
    )


def choose_table_clock(
    cells: Cells, clocks: list[Clock], time: TimeChoice, targets: list[int]
) -> Clock | None:
    """Return what orders the rows in time. A time of 10, 20, 30, 10, ... is a factor instead."""
    clocks = [clock for clock in clocks if time or clock.kind != "number" or clock.is_distinct]
    return choose_clock(cells, clocks, time, excluded=targets)


def turned_off(name: str) -> str:
    """Return how the user says that no column has a role, such as that of the time."""
    return by_interface(option(name, False), option(name, "none"))


def _find_columns(cells: Cells, request: Request) -> dict[str, list[int]]:
    """Return the columns of each option, and refuse those that contradict each other."""
    found = {}
    for name, given in request.by_option().items():
        if name in ("drop", "index") and cells.index_name not in cells.names:
            given = tuple(each for each in given if each != cells.index_name)
        found[name] = cells.find(given)
    for name in ("groups", "index"):
        if len(found[name]) > 1:
            raise ValueError(f"{option(name)} names {len(found[name])} columns; name one.")
    for first in ("target", "keep"):
        for second in found:
            if second != first and (both := set(found[first]) & set(found[second])):
                raise ValueError(
                    f"{cells.names[min(both)]!r} is given to both {option(first)} and "
                    f"{option(second)}; choose one."
                )
    for column in found["keep"]:
        if cells.is_text(column):
            name = cells.names[column]
            raise ValueError(
                f"{name!r} holds text, so it cannot be kept as it is; "
                f"use {option('one_hot', name)} instead."
            )
    return found


def _reasons_to_leave_out(
    cells: Cells, named: set[int], kept: set[int], clocks: list[Clock]
) -> dict[int, str]:
    """Return why each column without a role is no feature, identifiers apart."""
    own = cells.own_columns()
    dates = {column for clock in clocks if clock.kind != "number" for column in clock.columns}
    starts_blank = np.isnan(cells.values[0]).tolist()
    reasons = {}
    for column in range(len(cells.names)):
        if column in named or column in kept:
            continue
        if column in cells.annotations:
            reasons[column] = cells.annotations[column]
        elif column not in own:
            reasons[column] = "outside the table of features"
        elif column in dates:
            remedy = "" if cells.is_text(column) else f"; {option('keep')} makes it a feature"
            reasons[column] = f"dates or times{remedy}"
        elif cells.is_text(column):
            reasons[column] = f"text; {option('one_hot')} encodes it"
        elif starts_blank[column] and cells.is_empty(column):
            reasons[column] = "empty"
    return reasons
