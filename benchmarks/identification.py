"""The models that `NARXCV` chooses, beside linear ARX and SysIdentPy, and the command's time."""

import math
import subprocess
import sys
import tempfile
import time
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import butter, cheby1, lfilter

import overparam as op
from benchmarks.harness import DATA, Row

SEEDS = range(5)
PEER_SETTINGS = [(2, 2, 3), (4, 4, 2), (4, 4, 3), (8, 8, 2), (2, 16, 2), (2, 32, 2)]
"""Output lags, input lags and the polynomial's degree."""


def _rmse(simulate, lag, u, y):
    misses = [(simulate(a, b[:lag]) - b)[lag:] for a, b in zip(u, y, strict=True)]
    return float(np.nan_to_num(np.sqrt(np.mean(np.concatenate(misses) ** 2)), nan=math.inf))


def _ours(model, u, y):
    return _rmse(model.simulate, model.max_lag_, u, y)


def _frols(setting, train, test):
    """Return the free-run RMSE of a polynomial whose terms FROLS and the AIC select."""
    from sysidentpy.basis_function import Polynomial
    from sysidentpy.model_structure_selection import FROLS
    from sysidentpy.parameter_estimation import LeastSquares

    y_lags, u_lags, degree = setting
    model = FROLS(
        ylag=y_lags,
        xlag=u_lags,
        n_info_values=20,
        estimator=LeastSquares(),
        basis_function=Polynomial(degree),
    )
    # It takes one record, so several are joined.
    u, y = (np.concatenate(signal)[:, None] for signal in train)

    def simulate(drive, start):
        return model.predict(X=drive[:, None], y=start[:, None]).ravel()

    with warnings.catch_warnings(action="ignore"):
        model.fit(X=u, y=y)
        return _rmse(simulate, model.max_lag, *test)


def _peer(train, test):
    """Choose SysIdentPy's lags and degree by free run on the last 30% of the training records."""
    if find_spec("sysidentpy") is None:
        return "SysIdentPy is not installed"
    early, late = _cut(*train, 0.7)
    best = min(PEER_SETTINGS, key=lambda setting: _frols(setting, early, late))
    return f"SysIdentPy {_frols(best, train, test):.3f}"


def _cut(u, y, share):
    n = round(share * len(y[0]))
    return ([a[:n] for a in u], [b[:n] for b in y]), ([a[n:] for a in u], [b[n:] for b in y])


def _public(file, *sides):
    table = pd.read_csv(DATA / file)
    return [[table[name].to_numpy() for name in side.split()] for side in sides]


def bench_public_systems():
    if not (DATA / "cascaded_tanks.csv").exists():
        return
    tanks = _public("cascaded_tanks.csv", "uEst", "yEst", "uVal", "yVal")
    for name, (train, test), must in (
        ("Cascaded tanks", (tanks[:2], tanks[2:]), 0.42),
        ("Drives, PRBS", _cut(*_public("DATAPRBS.csv", "u1 u2 u3", "z1 z2 z3"), 0.6), 0.55),
        ("Drives, uniform", _cut(*_public("DATAUNIF.csv", "u11 u12", "z11 z12"), 0.6), 0.14),
    ):
        models = [op.NARXCV(random_state=seed, n_jobs=-1).fit(*train) for seed in SEEDS]
        errors, linear = [_ours(m, *test) for m in models], _ours(models[0].linear_model_, *test)
        yield Row(
            f"{name}, free-run test RMSE, median of {len(SEEDS)} seeds",
            f"{np.median(errors):.3f} ({min(errors):.3f} to {max(errors):.3f}); linear ARX "
            f"{linear:.3f}; {_peer(train, test)}",
            f"at most {must}, and no seed worse than linear ARX",
            np.median(errors) <= must and max(errors) <= linear,
        )


def _smooth_noise(rng, n, cutoff):
    u = lfilter(*butter(3, cutoff), rng.standard_normal(n + 100))[100:]
    return u / u.std()


def _wiener_hammerstein(rng, n):
    u = _smooth_noise(rng, n, 0.4)
    x = lfilter(*cheby1(3, 0.5, 0.25), u)
    return u, lfilter(*butter(3, 0.2), np.minimum(x, 0.225 + 0.25 * x))


def _bouc_wen(rng, n, h=1 / 7500):
    u, y, position, speed, force = 50 * _smooth_noise(rng, n, 0.2), np.zeros(n), 0.0, 0.0, 0.0
    for k, drive in enumerate(u.tolist()):
        y[k] = position
        for _ in range(10):
            speed += h * (drive - 10 * speed - 5e4 * position - force) / 2
            force += h * (5e4 * speed - 800 * abs(speed) * force + 1100 * speed * abs(force))
            position += h * speed
    return u, y


def _linear(rng, n):
    u = _smooth_noise(rng, n, 0.6)
    return u, lfilter([0, 1, 0.5], [1, -1.5, 0.7], u)


def bench_synthetic_systems():
    for name, system, noise in (
        ("Wiener-Hammerstein", _wiener_hammerstein, 0.05),
        ("Bouc-Wen hysteresis", _bouc_wen, 0.05),
        ("Linear", _linear, 0.2),
    ):
        rng = np.random.default_rng(0)
        u, y = system(rng, 2000)
        train, test = _cut([u], [y / y.std() + noise * rng.standard_normal(2000)], 0.5)
        model = op.NARXCV(n_jobs=-1).fit(*train)
        error, linear = _ours(model, *test), _ours(model.linear_model_, *test)
        yield Row(
            f"{name} system, 1,000 samples, output noise {noise}: free-run test RMSE",
            f"{error:.3f}; linear ARX {linear:.3f}; {_peer(train, test)}",
            "no worse than linear ARX",
            error <= linear,
        )


def _command_seconds(n_samples):
    rng = np.random.default_rng(0)
    u, y = _wiener_hammerstein(rng, n_samples)
    with tempfile.TemporaryDirectory() as folder:
        table = pd.DataFrame({"u": u, "y": y + 0.02 * rng.standard_normal(n_samples)})
        table.to_csv(Path(folder, "signals.csv"), index=False)
        program = [sys.executable, "-c", "from overparam.cli import main; main()"]
        options = ["narx", "signals.csv", "--input", "u", "--output", "y"]
        start = time.perf_counter()
        subprocess.run(program + options, cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - start


def bench_long_command():
    short, long = _command_seconds(20_000), _command_seconds(200_000)
    yield Row(
        "`overparam narx` with no options, 200,000 samples against 20,000",
        f"{long / short:.1f}x the time ({long:.0f} s against {short:.0f} s)",
        "at most 10x",
        long <= 10 * short,
    )
