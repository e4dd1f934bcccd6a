"""Adversarial training against reweighted ridge solves and against CVXPY."""

import multiprocessing
import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy import linalg, stats

import overparam as op
from benchmarks.harness import DATA, Row, baseline_time, best_time, overhead, peak_memory, speedup

WIDE = ("gasoline", (71, 4088), (200, 2000), (500, 5000))
TALL = ((2000, 50), (20_000, 200))
NORMS = (2, np.inf)
SHARES = (0.03, 0.1, 0.4, 0.7)


def load(shape):
    """Return standardised gasoline, or columns correlated at 0.5 with a sparse signal."""
    if shape == "gasoline":
        table = pd.read_csv(DATA / "gasoline.csv")
        y = table.pop("octane").to_numpy()
        return np.ascontiguousarray(table / table.std(ddof=0)), y
    (n, m), rng = shape, np.random.default_rng(0)
    X = (rng.normal(size=(n, m)) + rng.normal(size=(n, 1))) * np.sqrt(0.5)
    return X, X @ (rng.normal(size=m) * (rng.random(m) < 0.2)) + rng.normal(size=n)


def present(shapes):
    return [shape for shape in shapes if shape != "gasoline" or (DATA / "gasoline.csv").exists()]


def name(shape):
    return shape if isinstance(shape, str) else f"{shape[0]:,} x {shape[1]:,}"


def reweighted_ridge(X, y, p, radius, solves=100):
    """The method of Ribeiro, Schön, Zachariah and Bach (2025), in bare NumPy on centred data.

    A squared sum of magnitudes is the least of ``sum(a**2 / eta)`` over shares ``eta``, so the
    method alternates between the shares and a weighted ridge solve of the smaller size.
    """
    n, m = X.shape
    row_weights, penalties = np.ones(n), np.full(m, n * radius**2)
    for _ in range(solves):
        if n < m:
            scaled = X / np.sqrt(penalties)
            gram = scaled @ scaled.T
            gram.flat[:: n + 1] += 1 / row_weights
            coef = _solve(gram, y) @ X / penalties
        else:
            scaled = X * np.sqrt(row_weights)[:, None]
            gram = scaled.T @ scaled
            gram.flat[:: m + 1] += penalties
            coef = _solve(gram, (row_weights * y) @ X)
        errors = np.hypot(y - X @ coef, 1e-7)
        sizes = np.hypot(radius * (np.linalg.norm(coef) if p == 2 else coef), 1e-7)
        worst = errors + sizes.sum()
        row_weights, penalties = worst / errors, radius**2 * worst.sum() / sizes * np.ones(m)
    return coef


def _solve(gram, rhs):
    factor = linalg.cho_factor(gram.T, overwrite_a=True, check_finite=False)
    return linalg.cho_solve(factor, rhs, check_finite=False)


def fit_times(X, y, p):
    """Return the seconds that a certified fit takes at each share of the zero radius."""
    times = []
    for share in SHARES:
        model = op.AdversarialRegressor(p, share * op.zero_radius(X, y, p))
        times.append(best_time(partial(model.fit, X, y), budget=0.1))
        assert model.duality_gap_ <= 1e-8
    return np.array(times)


def ridge_time(X, y, p):
    """Time 100 solves. Each costs the same at any radius, so large data time ten of them."""
    solves = 100 if X.size < 10**6 else 10
    radius = 0.1 * op.zero_radius(X, y, p)
    run = partial(reweighted_ridge, X - X.mean(axis=0), y - y.mean(), p, radius, solves)
    return baseline_time(run, budget=0.2) * 100 / solves


def ratio_row(work, ratios, must):
    listed = ", ".join(f"{ratio:.1f}x" for ratio in ratios)
    return Row(work, listed, f"each at least {must}x", min(ratios) >= must)


def mean_row(work, ratios, must):
    mean = stats.gmean(np.ravel(ratios))
    return Row(work, f"{mean:.1f}x", f"at least {must}x", mean >= must)


def bench_wide() -> Iterator[Row]:
    for p in NORMS:
        ratios = []
        for shape in present(WIDE):
            X, y = load(shape)
            ratios.append(ridge_time(X, y, p) / fit_times(X, y, p))
            yield ratio_row(f"Training, p = {p}, {name(shape)}, against 100 solves", ratios[-1], 5)
        yield mean_row(f"Training, p = {p}, geometric mean on wide data", ratios, 20)


def bench_tall() -> Iterator[Row]:
    for p in NORMS:
        for shape in TALL:
            X, y = load(shape)
            ratios = ridge_time(X, y, p) / fit_times(X, y, p)
            yield ratio_row(f"Training, p = {p}, {name(shape)}, against 100 solves", ratios, 3)


def _run_cvxpy(X, y, p, radius, seconds):
    import cvxpy as cp

    start = time.perf_counter()
    coef, intercept, shift = cp.Variable(X.shape[1]), cp.Variable(), cp.Variable(nonneg=True)
    worst = cp.abs(y - X @ coef - intercept) + shift
    bounded = radius * cp.norm(coef, 2 if p == 2 else 1) <= shift
    cp.Problem(cp.Minimize(cp.sum(cp.square(worst)) / len(y)), [bounded]).solve(cp.CLARABEL)
    seconds.value = time.perf_counter() - start


def cvxpy_time(X, y, p, radius, limit):
    """Return the seconds that CVXPY takes with Clarabel, or ``limit`` if it is stopped there."""
    import cvxpy  # noqa: F401  The child inherits the import, so it is not timed.

    context = multiprocessing.get_context("fork")
    seconds = context.Value("d", limit, lock=False)
    child = context.Process(target=_run_cvxpy, args=(X, y, p, radius, seconds))
    child.start()
    child.join(limit)
    if child.exitcode:
        raise RuntimeError("CVXPY failed.")
    child.kill()
    child.join()
    return seconds.value


def _against_cvxpy(shapes, kind, must):
    for p in NORMS:
        ratios = []
        for shape in present(shapes):
            X, y = load(shape)
            top = op.zero_radius(X, y, p)
            for share, ours in zip(SHARES, fit_times(X, y, p), strict=True):
                # Stopping it early keeps the run short, and can only understate the ratio.
                limit = max(0.5, 1.1 * must * ours)
                ratios.append(cvxpy_time(X, y, p, share * top, limit) / ours)
        work = f"Training, p = {p}, {kind} data, against CVXPY (a lower bound)"
        yield mean_row(work, ratios, must)


def bench_cvxpy_wide() -> Iterator[Row]:
    return _against_cvxpy(WIDE, "wide", 50)


def bench_cvxpy_tall() -> Iterator[Row]:
    return _against_cvxpy(TALL, "tall", 10)


def bench_sums() -> Iterator[Row]:
    from benchmarks.transfer import simulate
    from tests.adversarial.random_threats import cvxpy_training, worst_case_risk

    case = simulate(0, n=60, k=10, m=700)
    X, y = case.X, case.y
    for p, radius in ((2, 0.05), (np.inf, 0.003)):
        threat = case.pairs + op.Threat.relative(X, p, radius)
        model = op.AdversarialRegressor(threat=threat)
        ours = best_time(partial(model.fit, X, y), budget=0.3)
        theirs = best_time(partial(cvxpy_training, X, y, threat), budget=1.0)
        work = f"Training on 60 x 700 against 10 pairs and a ball of p = {p}"
        yield speedup(f"{work}, against CVXPY", ours, theirs, 20)
        least = worst_case_risk(X, y, *cvxpy_training(X, y, threat), threat)
        excess = worst_case_risk(X, y, model.coef_, model.intercept_, threat) / least - 1
        measured = f"gap {model.duality_gap_:.0e}; {excess:+.0e} from CVXPY's objective"
        yield Row(work, measured, "at most 1e-8", max(model.duality_gap_, excess) <= 1e-8)


def bench_path() -> Iterator[Row]:
    for p in NORMS:
        for shape in present(WIDE + TALL):
            X, y = load(shape)
            run = partial(op.adversarial_path, X, y, p, 30)
            fits = [partial(op.AdversarialRegressor(p, radius).fit, X, y) for radius in run().radii]
            slowest = max(best_time(fit, budget=0.01) for fit in fits[1::2])
            work = f"Path of 30 radii, p = {p}, {name(shape)}, against its slowest fit"
            yield overhead(work, best_time(run, budget=0.2), slowest, 10)


def bench_layouts() -> Iterator[Row]:
    for shape in ((200, 2000), (20_000, 200)):
        X, y = load(shape)
        layouts = (X.astype(np.float32), np.asfortranarray(X), pd.DataFrame(X))
        for p in NORMS:
            model = op.AdversarialRegressor(p, 0.1 * op.zero_radius(X, y, p))
            times = [best_time(partial(model.fit, table, y), 0.05) for table in layouts]
            work = f"Training, p = {p}, {name(shape)} as float32, Fortran order and a DataFrame"
            yield ratio_row(work, ridge_time(X, y, p) / np.array(times), 3)


def bench_memory() -> Iterator[Row]:
    imports = "import numpy as np; from overparam import AdversarialRegressor, zero_radius"
    idle = peak_memory(imports)
    for p in NORMS:
        peak = peak_memory(
            f"{imports}\nX = np.random.default_rng(0).normal(size=(500, 50_000))\n"
            f"y, p = X[:, :100].sum(axis=1), float('{p}')\n"
            "AdversarialRegressor(p, 0.1 * zero_radius(X, y, p)).fit(X, y)"
        )
        ratio = (peak - idle) / (8 * 500 * 50_000)
        work = f"Memory to train on 500 x 50,000, p = {p}, X included"
        yield Row(work, f"{ratio:.2f}x the size of X", "under 3x", ratio < 3)
