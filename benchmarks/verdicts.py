"""How often a verdict claims to beat the mean when nothing does, and whether it finds signal."""

import io
import json
import tempfile
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from benchmarks.harness import DATA, Row
from overparam.cli import main

SHAPES = ((24, 3), (40, 100), (60, 8), (200, 20))
DRAWS = 10
"""Tables of each shape, for each way of making rows."""
REAL = {
    "gasoline.csv": "--target=octane",
    "peach_spectra_brix.csv": "--target=Brix",
    "winequality-red.csv": "--target=quality",
    "octane.xlsx": "--target=Octane number",
    "corn_instruments.mat": "--target=ycal,--variable=Xcal1",
}


# Each function returns a table whose last column is the target, and its groups and times.
# Columns are drawn independently of each other, so no feature says anything about the target.
def gaussian(rng, n, m):
    return rng.normal(size=(n, m)), {}


def skewed(rng, n, m):
    return rng.lognormal(size=(n, m)), {}


def sorted_by_target(rng, n, m):
    table = rng.normal(size=(n, m))
    return table[np.argsort(table[:, -1])], {}


def resampled(rng, n, m):
    return rng.normal(size=(n // 2, m))[rng.integers(n // 2, size=n)], {}


def twins_with_gaps(rng, n, m):
    table = np.tile(rng.normal(size=(n // 2, m)), (2, 1))
    table[np.arange(n), rng.integers(m - 1, size=n)] = np.nan
    return rng.permutation(table), {}


def rounded_twins(rng, n, m):
    table = rng.normal(size=(n // 2, m))
    return rng.permutation(np.r_[table, table.round(4)]), {}


def _subjects(rng, groups, m):
    return rng.normal(size=(groups.max() + 1, m))[groups] + 0.3 * rng.normal(size=(len(groups), m))


def equal_groups(rng, n, m):
    groups = rng.permutation(n) // 4
    return _subjects(rng, groups, m), {"groups": groups}


def few_unequal_groups(rng, n, m):
    groups = np.r_[np.arange(8), rng.choice(8, n - 8, p=rng.dirichlet(np.ones(8)))]
    return _subjects(rng, groups, m), {"groups": groups}


def undeclared_runs(rng, n, m):
    return _subjects(rng, np.arange(n) // 4, m), {}


def random_walks(rng, n, m):
    return rng.normal(size=(n, m)).cumsum(axis=0), {}


def dated_walks_out_of_order(rng, n, m):
    times = rng.permutation(n)
    return random_walks(rng, n, m)[0][times], {"times": times}


def noisy_walks(rng, n, m):
    return random_walks(rng, n, m)[0] + 2 * rng.normal(size=(n, m)), {}


def strong_autoregression(rng, n, m):
    return lfilter([1], [1, -0.9], rng.normal(size=(n + 50, m)), axis=0)[50:], {}


def weak_autoregression(rng, n, m):
    return lfilter([1], [1, -0.5], rng.normal(size=(n + 50, m)), axis=0)[50:], {}


def trends(rng, n, m):
    return np.outer(np.linspace(0, 5, n), rng.normal(size=m)) + rng.normal(size=(n, m)), {}


def drifting_walks(rng, n, m):
    return (rng.normal(size=(n, m)) + rng.normal(size=m)).cumsum(axis=0), {}


def smooth_walks(rng, n, m):
    return random_walks(rng, n, m)[0].cumsum(axis=0), {}


def subjects_that_drift_together(rng, n, m):
    times, groups = np.divmod(np.arange(n), 6)
    drift = random_walks(rng, times.max() + 1, m)[0]
    return _subjects(rng, groups, m) + drift[times], {"groups": groups, "times": times}


def subjects_that_drift_apart(rng, n, m):
    times, groups = np.divmod(np.arange(n), 8)
    walks = rng.normal(size=(times.max() + 1, 8, m)).cumsum(axis=0)
    return walks[times, groups], {"groups": groups}


KINDS = {
    "independent": (gaussian, skewed, sorted_by_target),
    "duplicated": (resampled, twins_with_gaps, rounded_twins),
    "grouped": (equal_groups, few_unequal_groups, undeclared_runs, subjects_that_drift_apart),
    "serial": (
        random_walks,
        dated_walks_out_of_order,
        noisy_walks,
        drifting_walks,
        smooth_walks,
        strong_autoregression,
        weak_autoregression,
        trends,
        subjects_that_drift_together,
    ),
}


def audit(file, *options):
    """Return what the command prints with ``--json``."""
    with (
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()),
        suppress(SystemExit),
    ):
        main(["audit", str(file), *options, "--json", "--jobs=1"])
    return json.loads(out.getvalue())


def audit_of_noise(make, shape, seed):
    table, told = make(np.random.default_rng([seed, *shape]), shape[0], shape[1] + 1)
    frame = pd.DataFrame(table, columns=[*(f"x{j}" for j in range(shape[1])), "y"])
    options = ["--target=y", "--missing=mean"]
    if "times" in told:
        frame["date"] = pd.Timestamp("2020") + pd.to_timedelta(told["times"], "D")
    if "groups" in told:
        frame["site"] = told["groups"]
        options.append("--groups=site")
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(file := Path(folder) / "noise.csv", index=False)
        return audit(file, *options)


def bench_false_claims():
    for kind, makers in KINDS.items():
        claims = [
            audit_of_noise(make, shape, seed)["recommended"] != "mean"
            for make in makers
            for shape in SHAPES
            for seed in range(DRAWS)
        ]
        yield Row(
            f"`overparam audit` recommends a model on noise, {kind} rows",
            f"{np.mean(claims):.1%} ({sum(claims)} of {len(claims)} tables)",
            "at most 5%",
            np.mean(claims) <= 0.05,
        )


def bench_real_signal():
    for name, options in REAL.items():
        if (DATA / name).exists():
            found = audit(DATA / name, *options.split(","))
            lead = "clearly" if found["beats_mean"] else "not clearly"
            yield Row(
                f"`overparam audit` recommends a model on {name}",
                f"{found['recommended']}, {lead} better than the mean",
                "not the mean",
                found["recommended"] != "mean",
            )
