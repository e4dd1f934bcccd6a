"""A sweep as independent pieces of work."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from overparam._typing import Estimator
from overparam.solvers import path_memory
from overparam.sources import Draw, Fit, Source
from overparam.sweeps._engine import Experiment, Piece, repeat_seed
from overparam.sweeps._scoring import Row, figures
from overparam.threat import Threat

_REFIT_PARTS = 4
"""Refitting is slow, so a repeat is cut up for the sake of parallel work and checkpoints."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Job(Experiment):
    """All that a worker needs. Without an estimator, ridge with ``alpha`` is fitted in one pass."""

    source: Source
    prepared: Sequence[Threat]
    seed: int
    estimator: Estimator | None
    alpha: float
    fit_intercept: bool

    @property
    def parts(self) -> int:
        return 1 if self.estimator is None else min(_REFIT_PARTS, len(self.sizes))

    @property
    def prefer(self) -> Literal["threads", "processes"]:
        return "threads" if self.estimator is None else "processes"

    def key(self, piece: Piece) -> str:
        return f"{piece.repeat}-{piece.part}-of-{piece.parts}"

    def piece_bytes(self) -> float:
        n, m = largest = self.sizes[-1]
        fitting = path_memory(self.sizes) if self.estimator is None else 3 * 8.0 * n * m
        return fitting + self.source.working_memory(largest)

    def measure(self, piece: Piece) -> list[list[Row]]:
        seed = repeat_seed(self.seed, piece.repeat)
        draw = self.source.draw(self.sizes, seed)
        sizes = self.sizes[piece.positions]
        if self.estimator is None:
            outcomes = self._one_pass(draw)
        else:
            from overparam.sweeps._refit import refit

            outcomes = [refit(self.estimator, draw, size, seed) for size in sizes]
        return figures(draw, dict(zip(sizes, outcomes, strict=True)), self.prepared)

    def _one_pass(self, draw: Draw) -> list[Fit | str]:
        try:
            return list(draw.fit_min_norm(self.alpha, self.fit_intercept))
        except np.linalg.LinAlgError as error:
            return [f"LinAlgError: {error}"] * len(self.sizes)
