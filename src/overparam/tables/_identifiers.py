"""Telling numbers that count or name the rows from numbers that were measured."""

import re
from collections.abc import Sequence

import numpy as np

from overparam._typing import Array
from overparam.tables._cells import Cells
from overparam.tables._times import is_sorted, name_words

_ID_WORDS = {"id", "ids", "iid", "fid", "uid", "eid", "identifier", "barcode", "accession"}
# What a row may stand for. Alone, or with a word for a number, each names an identifier.
_SUBJECTS = {"subject", "subj", "patient", "participant", "individual", "animal", "specimen"}
_ITEMS = {"sample", "row", "record", "obs", "observation", "case", "run", "item", "entry", "scan"}
_ITEMS |= {"line", "taxa", "taxon", "genotype", "strain", "serial", "probe", "lab"}
_NUMBER_WORDS = {"no", "nr", "num", "number", "#", "index", "idx", "key", "code", "name", "order"}
_RUN_TOGETHER = re.compile(
    f"({'|'.join(_SUBJECTS | _ITEMS)})({'|'.join(_ID_WORDS | _NUMBER_WORDS)})s?"
)
_MAY_NAME_ID = re.compile("|".join(_ID_WORDS | _SUBJECTS | _ITEMS | _NUMBER_WORDS), re.IGNORECASE)
# Quantities that an experimenter sets in even steps, and units.
_MEASURED = re.compile(
    r"(dos(e|age|is)|age|conc(entration)?|temp(erature)?|time|duration|year|month|week|day|hour"
    r"|minute|second|height|weight|mass|length|width|depth|distance|size|volume|speed|pressure"
    r"|load|force|voltage|current|frequency|angle|level|amount|dilution|cycle|ph|score|percent)s?"
    r"|[mµnk]?[gl]|[mµnck]m|[mµu]?mol|ppm|[mk]?hz|kpa|deg|min|sec|hr|yr|%"
)

_FEWEST_ROWS = 5  # fewer may be consecutive by chance
_MOST_CODES = 3  # a flag or a genotype has no more values, whatever its name
_MOST_COUNTERS = 3  # a table with more such columns holds ranks or a design
_FALSE_ALARMS = 1e-3  # the chance, in one table, of taking a measurement for a counter
_TOP_ROWS = 20  # enough to rule out most columns at a glance


def find_identifiers(cells: Cells, columns: Sequence[int]) -> dict[int, str]:
    """Return what each of these numeric columns is, if it counts or names the rows."""
    found = {}
    for column in columns if cells.header is not None else ():
        if _MAY_NAME_ID.search(cells.names[column]):
            values = _present(cells.values[:, column])
            if is_named_identifier(cells.names[column], values):
                repeats = len(np.unique(values)) < len(values)
                found[column] = "a repeated identifier" if repeats else "an identifier"

    top = np.sort(cells.values[:_TOP_ROWS], axis=0)
    whole = ~(top - np.floor(np.nan_to_num(top)) > 0).any(axis=0)
    distinct = ~(top[1:] == top[:-1]).any(axis=0)
    counters = [
        column
        for column in np.intersect1d(np.flatnonzero(whole & distinct), columns).tolist()
        if _is_counter(_present(cells.values[:, column]), int(whole.sum()))
        and not is_measured(cells.names[column])
    ]
    counters = [column for column in counters if column not in found]
    if len(counters) <= _MOST_COUNTERS:
        found |= dict.fromkeys(counters, "a counter")
    return found


def is_measured(name: str) -> bool:
    """Return whether the name is that of a quantity, or has a unit."""
    return any(map(_MEASURED.fullmatch, name_words(name)))


def is_named_identifier(name: str, values: Array) -> bool:
    """Return whether the name is that of an identifier, and the values do not belie it."""
    words = name_words(name)
    if len(words) == 1 and (joined := _RUN_TOGETHER.fullmatch(words[0])):
        words = list(joined.groups())
    things = (_SUBJECTS | _ITEMS).intersection(words)
    says_id = bool(_ID_WORDS.intersection(words[:1] + words[-1:]))
    only_such_words = bool(words) and set(words) <= _SUBJECTS | _ITEMS | _NUMBER_WORDS
    if not (says_id or only_such_words):
        return False
    n_distinct = len(np.unique(values))
    if not _is_whole(values):
        # Sample 12.1 is a part of sample 12, but a bare ID may be an inner diameter.
        return says_id and bool(things)
    if says_id or (things and len(words) > 1) or things & _SUBJECTS:
        return n_distinct > _MOST_CODES or n_distinct == len(values) > 1
    # NO is a gas too, and a genotype a dosage, but their values repeat.
    return n_distinct == len(values) > _MOST_CODES


def _is_counter(values: Array, n_whole_columns: int) -> bool:
    """Return whether whole numbers lie too close together for none to repeat by chance."""
    if len(values) < _FEWEST_ROWS or not _is_whole(values) or np.abs(values).max() >= 2**53:
        return False
    steps = np.diff(np.sort(values)).astype(np.int64)
    # Even steps of 2 or 10 are those of a designed series.
    if steps.min() == 0 or np.gcd.reduce(steps) > 1:
        return False
    if is_sorted(values) and np.mean(steps == 1) >= (1 if len(values) < 2 * _FEWEST_ROWS else 0.5):
        return True
    # The birthday problem, over a range that leaves out the jumps between series of numbers.
    n_possible = len(values) * np.minimum(steps, np.quantile(steps, 0.9)).mean()
    log_chance = np.log1p(-np.arange(len(values)) / n_possible).sum()
    return bool(log_chance < np.log(_FALSE_ALARMS / n_whole_columns))


def _present(values: Array) -> Array:
    return values[np.isfinite(values)]


def _is_whole(values: Array) -> bool:
    return bool((values == np.rint(values)).all())
