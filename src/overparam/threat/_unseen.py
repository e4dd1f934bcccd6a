"""Which samples of a measured threat each fold is scored on."""

from collections.abc import Container, Iterable, Iterator, Mapping
from functools import cache

from overparam._typing import Indices
from overparam.threat._threat import Threat

_MOST_TURNS = 20
"""More turns would add under 5% to the samples that a fit sees, and each needs its own basis."""


def samples_of(threat: Threat) -> set[int]:
    """Return the samples behind a threat's measured parts."""
    return {sample for part in threat.parts for sample in part.samples or ()}


def unseen_samples(
    threat: Threat,
    trains: Iterable[Indices],
    scans: Mapping[int, Indices],
    turns: int,
    *,
    free: Container[int] = (),
    seed: int = 0,
) -> Iterator[frozenset[int]]:
    """Yield the samples to score each fold on.

    Of each measured part, they are those that the fold does not meet anyway. If there are none,
    they are the next share of `Threat.deal`.

    Parameters
    ----------
    threat : Threat
    trains : iterable of ndarray
        Each fold's training rows.
    scans : mapping
        `Threat.rows_of_samples`. A fit meets a sample if it trains on two of these rows.
    turns : int
        The number of folds among which all samples are dealt, before they are shuffled anew.
    free : container of int
        Samples that no fit meets.
    seed : int, default=0
    """
    turns = min(turns, threat.n_measured, _MOST_TURNS)

    @cache
    def shares(shuffle: int) -> list[set[int]]:
        return [samples_of(unseen) for _, unseen in threat.deal(turns, seed + shuffle)]

    for fold, train in enumerate(trains):
        trained, kept = set(train.tolist()), frozenset[int]()
        left_out = {s for s, rows in scans.items() if len(trained.intersection(rows.tolist())) < 2}
        for samples in filter(None, map(samples_of, threat.parts)):
            unmet = {sample for sample in samples if sample in left_out or sample in free}
            kept |= unmet or samples & shares(fold // turns)[fold % turns]
        yield kept
