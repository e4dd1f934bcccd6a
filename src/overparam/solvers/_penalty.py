"""A threat as a penalty on coefficients: a sum of norms, in coordinates that make it plain."""

import math
from collections.abc import Iterator
from copy import copy
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, sparse

from overparam._arrays import power_of_two, project_off
from overparam._memory import require_memory
from overparam._rounding import Rounding, centred
from overparam._typing import Array, Indices
from overparam.solvers._spectrum import svd
from overparam.threat import Threat, dual_exponent, lp_norm

_DEPENDENT_SHARE = 1e-11
"""A direction that others give to within this share is theirs; filters leave about 1e-15."""


class Term(NamedTuple):
    """``radius`` times the lq norm of some `Penalty.entries`, due to one part of the threat."""

    p: float
    radius: float
    part: int
    entries: Indices

    @property
    def q(self) -> float:
        return dual_exponent(self.p)


class PenaltyTable(NamedTuple):
    """A table in a penalty's coordinates: ``beta`` is ``scale * coef`` where ``scale > 0``."""

    X: Array
    scale: Array
    free_directions: Array
    """The last columns of ``X`` are the table along these directions, which no part reaches."""


class _Norm(NamedTuple):
    """``radius * ||gains @ coef||_q``, where a vector of gains stands for a diagonal matrix."""

    p: float
    radius: float
    part: int
    gains: Array


class Penalty:
    """The largest shift ``h(coef)`` under an aligned threat, as a sum of norms of `entries`.

    Every coordinate ``beta`` is itself an entry of some norm. The other entries are
    ``rows @ beta``, from bases, and ``copies @ beta``, from balls that overlap. Directions that no
    part reaches are no coordinates, and are free.

    Bounds are left out, and ``max_features`` is replaced by a convex set that contains it. That
    leaves `h` exact for p = 1 and infinity, and else above the threat's own shift.
    """

    def __init__(self, threat: Threat, n_features: int) -> None:
        norms, self._sources = _norms(threat, n_features)
        self._n_features, width = n_features, len(self._sources)
        balls = [norm for norm in norms if norm.gains.ndim == 1]
        bases = [norm for norm in norms if norm.gains.ndim == 2]
        # The widest ball takes each column, since it best absorbs the errors of a split.
        reach = np.array([np.zeros(width), *(ball.radius * ball.gains for ball in balls)])
        owners = reach.argmax(axis=0) - 1
        self._scale = np.choose(owners + 1, [0.0, *(ball.gains for ball in balls)])
        gains = np.vstack([np.empty((0, width)), *(basis.gains for basis in bases)])
        self._open = (owners < 0) & gains.any(axis=0)
        chosen = self._choose_coordinates(gains)

        covered = np.flatnonzero(owners >= 0)
        self.size = len(covered) + len(chosen)
        others = np.setdiff1d(np.arange(len(gains)), chosen)
        kept, added = self._eliminated(gains[others])
        self.rows: Array = np.hstack([kept[:, covered] / self._scale[covered], added])
        ratios = np.array([ball.gains[covered] for ball in balls]).reshape(len(balls), len(covered))
        ball, column = np.nonzero(ratios * (np.arange(len(balls))[:, None] != owners[covered]))
        self.copies = sparse.csr_array(
            (ratios[ball, column] / self._scale[covered[column]], (np.arange(len(ball)), column)),
            shape=(len(ball), self.size),
        )
        of_gain = len(balls) + np.repeat(np.arange(len(bases)), [len(b.gains) for b in bases])
        labels = np.concatenate([of_gain[others], owners[covered], of_gain[chosen], ball])
        terms = []
        for label, norm in enumerate(balls + bases):
            entries, size = np.flatnonzero(labels == label), 1.0
            if entries.max() < len(self.rows):
                # Their size moves into the radius, so that no square of the rows overflows.
                size = float(power_of_two(np.abs(self.rows[entries]).max()))
                self.rows[entries] /= size
            terms.append(Term(norm.p, norm.radius * size, norm.part, entries))
        self.terms = tuple(terms)

    @property
    def is_ball(self) -> bool:
        """Whether the penalty is one norm of ``beta``, and nothing more."""
        return len(self.terms) == 1 and len(self.terms[0].entries) == self.size

    def scaled(self, factor: float, part: int | None = None) -> Self:
        """Return the penalty with the radius of one part, or of all, times a positive factor."""
        penalty = copy(self)
        penalty.terms = tuple(
            term._replace(radius=term.radius * factor) if part in (None, term.part) else term
            for term in self.terms
        )
        return penalty

    def entries(self, beta: Array) -> Array:
        """Return ``rows @ beta``, ``beta`` and ``copies @ beta``, stacked."""
        copies = self.copies @ beta if self.copies.nnz else beta[:0]
        return np.concatenate([self.rows @ beta, beta, copies])

    def h(self, beta: Array) -> float:
        """Return the largest shift of a prediction."""
        entries = self.entries(beta)
        return sum(
            term.radius * float(lp_norm(entries[term.entries], term.q)) for term in self.terms
        )

    def remainder(self, vector: Array, shares: Array) -> Array:
        """Return what the entries of ``beta`` must take of ``vector``, beside the other shares."""
        first, last = len(self.rows), len(self.rows) + self.size
        rest: Array = vector - shares[:first] @ self.rows
        return rest - self.copies.T @ shares[last:] if self.copies.nnz else rest

    def gauge(self, vector: Array, shares: Array | None = None) -> float:
        """Return a proven multiple of the threat's set that holds a change of the coordinates.

        ``shares`` guesses how the change splits among the entries. Any guess gives a valid answer,
        since the entries of ``beta`` take the remainder, and the best guess gives the least.
        """
        first, count = len(self.rows), len(self.rows) + self.size + self.copies.shape[0]
        split = np.zeros(count) if shares is None else shares.copy()
        split[first : first + self.size] = self.remainder(vector, split)
        sizes = (float(lp_norm(split[term.entries], term.p)) / term.radius for term in self.terms)
        return max(sizes, default=0.0)

    def columns(self, X: Array, fit_intercept: bool, weights: Array | None = None) -> PenaltyTable:
        """Return the table to fit, whose columns of scale 0 are unpenalised."""
        if len(self._sources) > self._n_features:
            X = np.column_stack([X, np.zeros(len(X))])[:, self._sources]
        if not self._open.any():
            return PenaltyTable(X, self._scale, np.empty((0, 0)))
        kept, added = self._eliminated(X)
        # Only here is it known what is rounding, so the free columns must come out independent.
        counted = X if weights is None else X[weights > 0]
        directions = self._free_directions(counted[:, self._open], fit_intercept)
        closed = ~self._open
        return PenaltyTable(
            np.hstack([kept[:, closed], added, X[:, self._open] @ directions.T]),
            np.r_[self._scale[closed], np.ones(added.shape[1]), np.zeros(len(directions))],
            directions,
        )

    def restore(self, columns: PenaltyTable, fitted: Array) -> Array:
        """Turn the coefficients of ``columns.X``, along the last axis, into the user's."""
        coefs = fitted
        if self._open.any():
            closed = np.flatnonzero(~self._open)
            ends = np.cumsum([len(closed), len(self._chosen)])
            kept, added, free = np.split(fitted, ends, axis=-1)
            coefs = np.empty((*fitted.shape[:-1], len(self._open)))
            coefs[..., closed] = kept
            own = added - kept @ self._chosen[:, closed].T
            coefs[..., self._open] = own @ self._inverse.T + free @ columns.free_directions
        if len(self._sources) == self._n_features:
            return coefs
        total = np.zeros((*fitted.shape[:-1], self._n_features + 1))
        np.add.at(total.T, self._sources, coefs.T)
        return total[..., :-1]

    def _choose_coordinates(self, gains: Array) -> Indices:
        """Return independent rows of ``gains``, to stand for the columns that no ball covers."""
        self._chosen, self._inverse = gains[:0], np.empty((0, 0))
        if not self._open.any():
            return np.empty(0, dtype=np.intp)
        # With even columns and rows, the rank depends on no unit and on no radius.
        sizes = np.abs(gains).max(axis=0)
        even = gains / np.where(sizes > 0, sizes, 1.0)
        lengths = lp_norm(even, 2)
        even = even[:, self._open] / lengths[:, None]
        span, triangle, order = linalg.qr(even.T, mode="economic", pivoting=True)
        rank = np.count_nonzero(np.abs(triangle.diagonal()) > _DEPENDENT_SHARE)
        chosen: Indices = order[:rank]
        inverse = linalg.solve_triangular(triangle[:rank, :rank], span[:, :rank].T).T
        self._chosen = gains[chosen]
        self._inverse = inverse / lengths[chosen] / sizes[self._open, None]
        return chosen

    def _eliminated(self, table: Array) -> tuple[Array, Array]:
        """Return the table's weights on the old columns, and on the chosen coordinates."""
        added = table[:, self._open] @ self._inverse
        return table - added @ self._chosen, added

    def _free_directions(self, X: Array, fit_intercept: bool) -> Array:
        """Return the directions that no basis reaches, and along which the rows vary."""
        if len(self._chosen) == X.shape[1]:
            return np.empty((0, X.shape[1]))
        rounding = Rounding.of(X, fit_intercept)
        # In these units the shortest of several equally good fits depends on no column's own.
        units = np.where(
            rounding.signal > 0, rounding.signal, np.where(rounding.sizes, rounding.sizes, 1.0)
        )
        rounding = rounding.divided(units)
        span = linalg.qr((self._chosen[:, self._open] / units).T, mode="economic")[0].T
        rest = project_off((centred(X)[0] if fit_intercept else X) / units, span)
        # What the projection leaves may be nothing but the rounding of the whole table.
        _, values, right = svd(rest)
        is_signal = values > _DEPENDENT_SHARE * math.sqrt(X.size)
        is_signal &= ~rounding.hides(right, values, len(X))
        directions: Array = project_off(right[is_signal], span) / units
        return directions


def _norms(threat: Threat, n_features: int) -> tuple[list[_Norm], Indices]:
    """Return the norms that sum to the shift, and the column of each coefficient that they take.

    At most k non-zero entries within an lp ball lie in that ball, and in an l1 ball k^(1/q) times
    as wide. For p = infinity the intersection is their convex hull. Its shift is the least sum of
    the two balls' shifts over all ways to split the coefficients, so the split joins the unknowns.
    A coefficient of column -1 belongs to no column.
    """
    sources, norms = np.arange(n_features), list(_symmetric_parts(threat, n_features))
    for index in range(len(norms)):
        norm = norms[index]
        limit = threat.parts[norm.part].max_features
        count = int(np.count_nonzero(norm.gains)) if norm.gains.ndim == 1 else len(norm.gains)
        if limit is None or limit >= count or norm.p == 1:
            continue
        if norm.gains.ndim == 1:
            split = np.flatnonzero(norm.gains)
            own, second = np.r_[norm.gains, np.zeros(count)], norm.gains[split]
        else:
            split = np.full(count, -1)
            own, second = np.hstack([norm.gains, -np.eye(count)]), np.ones(count)
        radius = norm.radius * limit ** (1 / dual_exponent(norm.p))
        norms = [norm._replace(gains=own) if n is norm else _with_copies(n, split) for n in norms]
        norms.append(_Norm(1.0, radius, norm.part, np.r_[np.zeros(len(sources)), second]))
        sources = np.r_[sources, np.append(sources, -1)[split]]
    return norms, sources


def _with_copies(norm: _Norm, columns: Indices) -> _Norm:
    """Return the norm for more coefficients, which add to those of these columns, or of none."""
    gains = norm.gains
    added = gains[..., columns] * (columns >= 0)
    if gains.ndim == 1 and added.any():
        _require_room(int(np.count_nonzero(gains)), len(gains))
        return _with_copies(norm._replace(gains=np.diag(gains)[gains > 0]), columns)
    return norm._replace(gains=np.concatenate([gains, added], axis=-1))


def _symmetric_parts(threat: Threat, n_features: int) -> Iterator[_Norm]:
    """Yield each part that can move something, without its bounds and ``max_features``."""
    for index, part in enumerate(threat.parts):
        if not part.radius:
            continue
        if part.basis is None:
            gains = part.pull_back(np.ones(n_features))
        else:
            _require_room(part.basis.shape[1], n_features)
            gains = part.push_forward(np.eye(part.basis.shape[1]))
            gains = gains[gains.any(axis=1)]
            if part.p == 2 and part.max_features is None and len(gains) > n_features:
                gains = linalg.qr(gains, mode="r")[0]
                gains = gains[gains.any(axis=1)]
        if gains.any():
            # On a single direction all norms are one, and l2 has the fastest method.
            p = 2.0 if gains.ndim == 2 and len(gains) == 1 else part.p
            yield _Norm(p, part.radius, index, gains)


def _require_room(n_directions: int, n_features: int) -> None:
    require_memory(
        48.0 * n_directions * max(n_directions, n_features),
        f"Training against {n_directions:,} directions of {n_features:,} features",
        "use a threat with fewer directions, or fewer features",
    )
