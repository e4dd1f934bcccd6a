"""The engine of every sweep: its sizes, its resumable pieces, and the table that they make."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from overparam._memory import require_memory
from overparam._options import option
from overparam._validation import check_count
from overparam.jobs import Progress, on_cluster, run_pieces
from overparam.solvers import Size
from overparam.sources import Source
from overparam.store import Checkpoint
from overparam.threat import Threat, common_norm, distinct_labels

Row: TypeAlias = dict[str, Any]
"""The measured columns of one fit under one threat, as JSON values."""

_ROW_BYTES = 1500
"""What a `Row` takes until it is in the table."""
_SPREAD_SIZES = 34
"""With the sizes around the threshold, this makes a default grid of about 45."""
_STEPS_FROM_THRESHOLD = np.array([0.0, 0.02, 0.05, 0.1, 0.17, 0.25, 0.35, 0.5])
_ROWS_PER_FEATURE = 3
"""A plane separates random labels up to two rows a feature (Cover, 1965), and others further."""
_SPAN = 20
"""Without a limit from the data, a default grid runs this factor either side of the threshold."""


class Piece(NamedTuple):
    """Every ``parts``-th size of one repeat, starting from the ``part``-th."""

    repeat: int
    part: int
    parts: int

    @property
    def positions(self) -> slice:
        return slice(self.part, None, self.parts)


@dataclass(frozen=True, eq=False, kw_only=True)
class Experiment(ABC):
    """Models of several sizes, measured under several threats. It is all that a worker needs.

    Attributes
    ----------
    sizes : sequence of Size
        In increasing order.
    threats : sequence of Threat
        They label the rows. If there are none, each fit has one row, labelled ``"none"``.
    """

    sizes: Sequence[Size]
    threats: Sequence[Threat]

    @abstractmethod
    def measure(self, piece: Piece) -> list[list[Row]]:
        """Return the measured columns for each of ``sizes[piece.positions]``, and each threat."""

    @abstractmethod
    def piece_bytes(self) -> float:
        """Return the memory that `measure` needs."""

    @property
    def parts(self) -> int:
        """The number of pieces that each repeat is cut into."""
        return 1

    @property
    def prefer(self) -> Literal["threads", "processes"]:
        """Threads suit work that releases the interpreter's lock."""
        return "threads"

    def key(self, piece: Piece) -> str:
        """Return a piece's name in a checkpoint. It must change when its figures do."""
        return str(piece.repeat)

    def is_outdated(self, store: Checkpoint, pieces: Sequence[Piece]) -> bool:
        """Return whether an earlier release stored figures that `measure` no longer gives."""
        return False

    def completed(self, piece: Piece, rows: list[list[Row]]) -> list[list[Row]]:
        """Return a piece with any columns that it lacks because an earlier release stored it."""
        return rows

    def check_memory(self, repeats: int) -> None:
        """Refuse an experiment of which one piece and the table do not fit in memory."""
        piece = 0.0 if on_cluster() else self.piece_bytes()
        table = _ROW_BYTES * float(repeats) * len(self.sizes) * max(len(self.threats), 1)
        n, m = self.sizes[-1]
        require_memory(
            piece + table,
            f"A sweep up to {n:,} samples and {m:,} features, with {repeats:,} repeats,",
            "reduce the repeats" if table > piece else "reduce the samples or the largest size",
        )

    def run(
        self,
        repeats: int,
        settings: Mapping[str, Any],
        *,
        n_jobs: int | None,
        checkpoint: str | os.PathLike[str] | None,
        progress: Progress | None,
    ) -> pd.DataFrame:
        """Return a row per size, repeat and threat. ``settings`` identify the checkpoint."""
        self.check_memory(repeats)
        parts = self.parts
        pieces = [Piece(repeat, part, parts) for repeat in range(repeats) for part in range(parts)]
        store = None if checkpoint is None else Checkpoint(checkpoint, settings)
        suffix = "-revised" if store and self.is_outdated(store, pieces) else ""
        results = run_pieces(
            type(self).measure,
            self,
            pieces,
            n_jobs=n_jobs,
            prefer=self.prefer,
            progress=progress,
            piece_bytes=0.0 if on_cluster() else self.piece_bytes(),
            checkpoint=store,
            key=lambda piece: self.key(piece) + suffix,
        )
        threats = self.threat_columns()
        rows = [
            {"n_samples": n, "n_features": m, "repeat": piece.repeat} | threat | measured
            for piece, result in zip(pieces, map(self.completed, pieces, results), strict=True)
            for (n, m), by_threat in zip(self.sizes[piece.positions], result, strict=True)
            for threat, measured in zip(threats, by_threat, strict=True)
        ]
        rows.sort(key=lambda row: (row["n_samples"], row["n_features"], row["repeat"]))
        table = pd.DataFrame(rows)
        if "error" in table:
            table["error"] = table.pop("error")
        return table

    def threat_columns(self) -> list[Row]:
        """Return the columns that name each threat."""
        return [
            {"threat": label, "p": common_norm(threat), "radius": threat.radius}
            for label, threat in zip(distinct_labels(self.threats), self.threats, strict=True)
        ] or [{"threat": "none", "p": math.inf, "radius": 0.0}]


def repeat_seed(seed: int, repeat: int) -> np.random.SeedSequence:
    """Return the seed of one repeat, which depends on no other."""
    return np.random.SeedSequence(seed, spawn_key=(repeat,))


@dataclass(frozen=True)
class SizeGrid:
    """Sizes that increase along one axis, and where a linear model first fits every row."""

    sizes: tuple[Size, ...]
    axis: str
    threshold: int

    def describe(self, threats: Sequence[Threat]) -> dict[str, Any]:
        """Return the settings that every curve has, as JSON values."""
        described = [threat.to_dict() for threat in threats]
        return {"threats": described, "axis": self.axis, "threshold": self.threshold}


def default_grid(threshold: int, largest: int | None = None, smallest: int = 1) -> list[int]:
    """Return about 45 sizes that are evenly spaced in the logarithm and dense at the threshold."""
    if largest is None:
        largest = _SPAN * max(threshold, 1)
    spread = np.geomspace(smallest, largest, _SPREAD_SIZES)
    near = threshold * np.r_[1 + _STEPS_FROM_THRESHOLD, 1 / (1 + _STEPS_FROM_THRESHOLD)]
    if smallest <= threshold <= largest:
        spread = np.r_[spread[(spread < near.min()) | (spread > near.max())], smallest, largest]
    sizes = np.unique(np.rint(np.r_[spread, near]).astype(int))
    return [int(size) for size in sizes if smallest <= size <= largest]


def make_grid(source: Source, n_samples: Any, n_features: Any, fit_intercept: bool) -> SizeGrid:
    """Turn the arguments of `sweep` into sizes, filling in the default grid."""
    samples = check_sizes(n_samples, "n_samples", source.sample_limit)
    features = check_sizes(n_features, "n_features", source.feature_limit)
    if len(samples) > 1 and len(features) > 1:
        raise ValueError(
            "n_samples and n_features are both lists; a sweep varies one, so give one number "
            "for the other."
        )
    rows_per_feature = _ROWS_PER_FEATURE if source.task == "classify" else 1
    if len(samples) > 1 or (not samples and features and isinstance(n_features, Real)):
        m = _fixed(features, source.feature_limit, "n_features")
        threshold = (m + fit_intercept) * rows_per_feature
        samples = samples or default_grid(
            threshold, source.sample_limit, _start(source, threshold, 2)
        )
        return SizeGrid(tuple(Size(n, m) for n in samples), "n_samples", threshold)
    n = _fixed(samples, source.sample_limit, "n_samples")
    threshold = (n - fit_intercept) // rows_per_feature
    features = features or default_grid(
        threshold, source.feature_limit, _start(source, threshold, 1)
    )
    return SizeGrid(tuple(Size(n, m) for m in features), "n_features", threshold)


def _start(source: Source, threshold: int, least: int) -> int:
    """On data the first descent lies at the smallest sizes; a model of endless data has none."""
    return max(least, threshold // _SPAN) if source.sample_limit is None else least


def check_sizes(values: Any, name: str, limit: int | None = None) -> list[int]:
    """Return a user's sizes in order, or none for None."""
    if values is None:
        return []
    items = np.ravel(list(values) if isinstance(values, Iterator | Set) else values).tolist()
    if not items:
        raise ValueError(f"{name} is empty; give at least one size, or None for the default.")
    whole = (int(item) if isinstance(item, float) and item.is_integer() else item for item in items)
    counts = sorted({check_count(item, name) for item in whole})
    if limit is not None and counts[-1] > limit:
        is_rows = name == "n_samples"
        fixed, what = ("--samples", "training rows") if is_rows else ("--width", "features")
        given = option(name, counts[-1], flag=fixed if isinstance(values, Real) else "--sizes")
        raise ValueError(f"{given} is more than the {limit} {what} there are; use at most {limit}.")
    return counts


def _fixed(counts: list[int], limit: int | None, name: str) -> int:
    if counts:
        return counts[0]
    if limit is None:
        raise ValueError(f"This source has no natural {name}; give one, such as {name}=200.")
    return limit
