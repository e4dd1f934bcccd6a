"""Adversarial logistic regression against the published method, liblinear and CVXPY."""

import math
from collections.abc import Iterator
from functools import cache, partial
from itertools import product

import numpy as np
from scipy import stats
from scipy.special import expit
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.svm import l1_min_c

import overparam as op
from benchmarks.harness import Row, baseline_time, best_time

SHAPES = ((569, 30), (70, 4000), (600, 1300), (20_000, 200))
NORMS = (2, np.inf)
SHARES = (0.01, 0.1, 0.3, 0.6)
"""Of the radius at which every coefficient is zero."""


def load(shape):
    """Return the breast cancer data, or columns correlated at 0.5 with a sparse signal."""
    (n, m), rng = shape, np.random.default_rng(0)
    if shape == (569, 30):
        X, y = load_breast_cancer(return_X_y=True)
    else:
        X = rng.normal(size=(n, m)) + rng.normal(size=(n, 1))
        scores = X @ (rng.normal(size=m) * (rng.random(m) < 0.2))
        y = 1 * (3 * scores / scores.std() + rng.logistic(size=n) > 0)
    return (X - X.mean(axis=0)) / X.std(axis=0), y


def zero_radius(X, y, p):
    return np.linalg.norm(X[y == 1].mean(axis=0) - X[y == 0].mean(axis=0), p) / 2


def projected_gradient(X, y, p, radius, steps=1000):
    """The method of Ribeiro, Schön, Zachariah and Bach (2025), in bare NumPy, with no intercept.

    It takes accelerated projected gradient steps with backtracking. The last unknown t stands for
    the attack's shift ``rho * t``, on the cone ``radius * ||w||_q <= rho * t``.
    """
    signed, n = (2 * y - 1)[:, None] * X, len(y)
    vector = np.ones(X.shape[1])
    for _ in range(10):
        vector = (X @ vector) @ X / n
        vector /= (curvature := np.linalg.norm(vector))
    rho, length = math.sqrt(curvature) / 2, 2 / curvature

    def loss(x):
        chances = expit(signed @ x[:-1] - rho * x[-1])
        return -np.log(chances).sum() / n, 1 - chances

    x = ahead = np.zeros(X.shape[1] + 1)
    momentum = 1.0
    for _ in range(steps):
        value, weights = loss(ahead)
        gradient = np.append(-(weights @ signed), rho * weights.sum()) / n
        while True:
            trial = _onto_cone(ahead - length * gradient, p, radius / rho)
            change = trial - ahead
            if loss(trial)[0] <= value + change @ (gradient + change / (2 * length)) + 1e-15:
                break
            length /= 2
        last, momentum = momentum, (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        x, ahead = trial, trial + (last - 1) / momentum * (trial - x)
    return x[:-1]


def _onto_cone(x, p, slope):
    """Project ``(w, t)`` onto ``slope * ||w||_q <= t``."""
    w, t = x[:-1], x[-1]
    if p == 2:
        norm = math.sqrt(w @ w)
        push = max(slope * norm - t, 0) / (1 + slope**2)
        return np.append(w * max(1 - push * slope / norm, 0), max(t + push, 0))
    totals = np.cumsum(np.sort(np.abs(w))[::-1])
    push = max(((slope * totals - t) / (np.arange(1, len(w) + 1) * slope**2 + 1)).max(), -t, 0)
    return np.append(np.sign(w) * np.maximum(np.abs(w) - push * slope, 0), t + push)


@cache
def fits(shape, p):
    """Return the certified fit at each share of the zero radius, with the seconds that it takes."""
    (X, y), found = load(shape), []
    for share in SHARES:
        model = op.AdversarialClassifier(p, share * zero_radius(X, y, p))
        found.append((model, best_time(partial(model.fit, X, y), budget=0.2)))
        assert model.duality_gap_ <= 1e-8
    return found


def listed(ratios, models, digits):
    """List the ratios, with a star where the rows are separable."""
    marks = ("*" * model.separable_ for model in models)
    return ", ".join(
        f"{ratio:.{digits}f}x{mark}" for ratio, mark in zip(ratios, marks, strict=True)
    )


def bench_published_method() -> Iterator[Row]:
    every = []
    for p, shape in product(NORMS, SHAPES):
        (X, y), (models, seconds) = load(shape), zip(*fits(shape, p), strict=True)
        # Each step costs the same at any radius, so large data time a tenth of them.
        steps = 1000 if X.size < 10**5 else 100
        run = partial(projected_gradient, X, y, p, models[1].radius_, steps)
        ratios = baseline_time(run, budget=0.2) * 1000 / steps / np.array(seconds)
        every.extend(ratios)
        work = f"Training, p = {p}, {shape[0]:,} x {shape[1]:,}, against 1,000 gradient steps"
        yield Row(work, listed(ratios, models, 1), "counts in the mean", True)
    mean = stats.gmean(every)
    yield Row("The geometric mean of those", f"{mean:.1f}x", "at least 15x", mean >= 15)


def liblinear_like(X, y, count):
    """Return liblinear's l1 logistic regression with about ``count`` coefficients."""
    least = l1_min_c(X, y, loss="log")
    low, high, best = least, 1e4 * least, None
    for _ in range(8):
        C = math.sqrt(low * high)
        model = LogisticRegression(C=C, l1_ratio=1, solver="liblinear", random_state=0).fit(X, y)
        excess = np.count_nonzero(model.coef_) - count
        if best is None or abs(excess) < best[0]:
            best = abs(excess), model
        if abs(excess) <= count / 20:
            break
        low, high = (low, C) if excess > 0 else (C, high)
    return best[1]


def bench_liblinear() -> Iterator[Row]:
    every = []
    for shape in SHAPES:
        (X, y), (models, seconds) = load(shape), zip(*fits(shape, np.inf), strict=True)
        peers = [liblinear_like(X, y, np.count_nonzero(model.coef_)) for model in models]
        ratios = np.divide(seconds, [best_time(partial(peer.fit, X, y), 0.2) for peer in peers])
        every.extend(ratios)
        work = f"Training, p = inf, {shape[0]:,} x {shape[1]:,}, over liblinear's time"
        yield Row(work, listed(ratios, models, 2), "each at most 2x", ratios.max() <= 2)
    mean = stats.gmean(every)
    yield Row("The geometric mean of those", f"{mean:.2f}x", "at most 2x", mean <= 2)


def bench_accuracy() -> Iterator[Row]:
    from tests.logistic.references import labelled_problem, shortfall

    for p in NORMS:
        models, behind = zip(
            *(shortfall(*labelled_problem(seed, p)) for seed in range(200)), strict=True
        )
        gap, separable = max(m.duality_gap_ for m in models), sum(m.separable_ for m in models)
        work = f"Relative gap, p = {p}, 200 random problems ({separable} separable)"
        measured = f"at most {gap:.1e}; CVXPY is better by at most {max(behind):.1e}"
        yield Row(work, measured, "1e-8", max(gap, *behind) <= 1e-8)
