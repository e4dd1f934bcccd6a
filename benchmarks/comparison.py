"""Leave-one-out, and the audit command."""

import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
import pandas as pd
from scipy import linalg
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import LeaveOneOut, cross_val_score

import overparam as op
from benchmarks.harness import DATA, Row, baseline_time, best_time, overhead, speedup

THREAT = op.Threat(np.inf, 0.01)

# The command's folds, with scikit-learn's fastest way to tune each model. It has no adversarial
# training, no attack and no report, all of which the command must fit into its allowance.
PLAIN_SCIKIT_LEARN = """
import sys, warnings
import numpy as np, pandas as pd
from sklearn.cross_decomposition import PLSRegression
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LassoLarsCV, LinearRegression, RidgeCV
from sklearn.model_selection import GridSearchCV, RepeatedKFold
warnings.simplefilter("ignore")
X = pd.read_csv(sys.argv[1])
y, X = X.pop("octane").to_numpy(), (X / X.std(ddof=0)).to_numpy()
pls = GridSearchCV(PLSRegression(scale=False), {"n_components": range(1, 11)})
ridge = RidgeCV(np.geomspace(1e-3, 1e6, 50))
for model in DummyRegressor(), LinearRegression(), ridge, LassoLarsCV(), pls:
    for train, test in RepeatedKFold(n_splits=5, n_repeats=3, random_state=0).split(X):
        model.fit(X[train], y[train]).predict(X[test])
    model.fit(X, y)
"""


def problem(n, m):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, m))
    return X, X[:, :10].sum(axis=1) + rng.normal(size=n)


def refit_without_each_row(X, y):
    for row in range(len(X)):
        A, b = np.delete(X, row, axis=0), np.delete(y, row)
        centre = A.mean(axis=0)
        coef = linalg.lstsq(A - centre, b - b.mean(), cond=1e-12, check_finite=False)[0]
        abs(y[row] - b.mean() - (X[row] - centre) @ coef) + THREAT.max_shift(coef)


def bench_leave_one_out():
    X, y = problem(200, 5000)
    spectra = X.cumsum(axis=1).cumsum(axis=1)
    for kind, table in {"Gaussian": X, "ill-conditioned spectra": spectra}.items():
        refits = baseline_time(partial(refit_without_each_row, table, y))
        forms = {"": table}
        if table is X:
            forms[" in a float32 DataFrame"] = pd.DataFrame(X.astype("f4"))
        for form, given in forms.items():
            ours = best_time(partial(op.leave_one_out, op.MinNormRegressor(), given, y, THREAT))
            work = f"Leave-one-out, 200 x 5,000, {kind}{form}, against all 200 lstsq refits"
            yield speedup(work, ours, refits, 100)


def bench_penalties():
    X, y = problem(200, 5000)
    one, fifty = (
        best_time(partial(op.leave_one_out_path, X, y, THREAT, np.geomspace(1, 1e6, count)))
        for count in (1, 50)
    )
    yield overhead("Leave-one-out at 50 penalties against one, 200 x 5,000", fifty, one, 25)


def bench_selection():
    alphas = np.geomspace(1, 1e6, 50)
    for n, m in (200, 5000), (20_000, 100):
        X, y = problem(n, m)
        ours = best_time(partial(op.MinNormRegressorCV(THREAT.with_radius(0), alphas).fit, X, y))
        theirs = baseline_time(partial(RidgeCV(alphas).fit, X, y))
        yield overhead(
            f"MinNormRegressorCV at radius 0 over RidgeCV, {n:,} x {m:,}", ours, theirs, 1
        )


def worst_case(model, X, y):
    return np.mean((abs(y - model.predict(X)) + THREAT.radius * abs(model.coef_).sum()) ** 2)


def bench_compare():
    for n, m, cv in (300, 4000, 5), (50_000, 40, 5), (100, 1000, LeaveOneOut()):
        X, y = problem(n, m)
        ours = best_time(partial(op.compare, {"ridge": Ridge()}, X, y, THREAT, cv), 0.5)
        theirs = baseline_time(partial(cross_val_score, Ridge(), X, y, scoring=worst_case, cv=cv))
        work = f"`compare` of Ridge over `cross_val_score`, {n:,} x {m:,}, cv={cv}"
        yield overhead(work, ours, theirs, 1.5)


def bench_command():
    file = DATA / "gasoline.csv"
    if not file.exists():
        return

    def python(*arguments):
        subprocess.run([sys.executable, "-c", *arguments], check=True, capture_output=True)

    def command():
        with tempfile.TemporaryDirectory() as folder:
            arguments = ("audit", file, "--target", "octane", "--out", folder)
            python("from overparam.cli import main; main()", *arguments)

    ours, plain = best_time(command, 12), best_time(partial(python, PLAIN_SCIKIT_LEARN, file), 8)
    yield Row(
        "`overparam audit` on gasoline, against five of its seven models in scikit-learn",
        f"{ours - plain:+.1f} s ({ours:.1f} s against {plain:.1f} s)",
        "at most +3 s",
        ours <= plain + 3,
    )
