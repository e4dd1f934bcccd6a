"""The width of a network's bracket, against that of plain CROWN."""

import time
import warnings
from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import overparam as op
from benchmarks.harness import DATA, Row

SECONDS_A_ROW = 0.05


def crown(model: MLPRegressor, X: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Bound a ReLU network under l-infinity (Zhang, Weng, Chen, Hsieh and Daniel, 2018).

    Every layer is bounded by a pass back to the input. A unit that can switch lies below its
    chord, and above whichever of 0 and the identity leaves the smaller area.
    """
    layers, ends = list(zip(model.coefs_, model.intercepts_, strict=True)), []
    for x in X:
        lines = []
        for depth, (weights, offsets) in enumerate(layers):
            coef, constant = np.vstack([-weights.T, weights.T]), np.r_[-offsets, offsets]
            for (earlier, shift), (chord, height) in zip(
                layers[:depth][::-1], lines[::-1], strict=True
            ):
                constant = constant + np.maximum(coef, 0) @ height
                coef = coef * np.where(coef > 0, chord, chord > 0.5)
                coef, constant = coef @ earlier.T, constant + coef @ shift
            fall, rise = (constant + coef @ x + radius * np.abs(coef).sum(axis=1)).reshape(2, -1)
            below, above = np.maximum(fall, 0), np.maximum(rise, 0)
            chord = above / (above + below + 1e-300)
            lines.append((chord, below * chord))
        ends.append((-fall[0], rise[0]))
    return tuple(np.transpose(ends))


@cache
def trained(data: str, hidden: tuple[int, ...]) -> tuple[MLPRegressor, np.ndarray, np.ndarray]:
    """Return a network and its standardised test rows."""
    rng = np.random.default_rng(0)
    if data == "wine":
        table = pd.read_csv(DATA / "winequality-red.csv", sep=";").to_numpy()
        table = rng.permutation(table)
        X, y, n_test = table[:, :-1], table[:, -1], 200
    else:
        factors = rng.normal(size=(1100, 20))
        X = factors @ rng.normal(size=(20, 500)) / 20**0.5 + rng.normal(size=(1100, 500))
        y = np.sin(factors[:, 0]) + factors[:, 1] * factors[:, 2] / 2 + factors[:, 3]
        n_test = 100
    X = StandardScaler().fit_transform(X)
    with warnings.catch_warnings(action="ignore"):
        model = MLPRegressor(hidden_layer_sizes=hidden, max_iter=500, random_state=0)
        model.fit(X[n_test:], y[n_test:])
    return model, X[:n_test], y[:n_test]


def against_crown(data: str, hidden: tuple[int, ...], radius: float, must: float) -> Row:
    """Both brackets start at our attack's figure. The time is that of the whole audit."""
    with threadpool_limits(1):
        model, X, y = trained(data, hidden)
        start = time.perf_counter()
        result = op.audit(model, X, y, op.Threat(np.inf, radius))
        seconds = (time.perf_counter() - start) / len(X)
        plain = np.sqrt(np.mean(np.abs(np.array(crown(model, X, radius)) - y).max(axis=0) ** 2))
    attained, proven = np.sqrt([result.adversarial_risk, result.adversarial_risk_upper])
    share = (proven - attained) / (plain - attained)
    return Row(
        f"Network of {', '.join(map(str, hidden))} units on {data}, l∞ {radius:g}",
        f"{share:.3f} of CROWN's width (RMSE {attained:.4f} attained, {proven:.4f} proven, "
        f"CROWN {plain:.4f}) at {1000 * seconds:.0f} ms a row",
        f"at most {must:g}, at {1000 * SECONDS_A_ROW:.0f} ms a row",
        share <= must and seconds <= SECONDS_A_ROW,
    )


def bench_wine() -> Iterator[Row]:
    if (DATA / "winequality-red.csv").exists():
        for hidden, radii in {(1000,): (0.05, 0.2), (128, 128, 128): (0.01, 0.05)}.items():
            for radius in radii:
                yield against_crown("wine", hidden, radius, 0.7)


def bench_500_columns() -> Iterator[Row]:
    for hidden in ((256,), (128, 128)):
        for radius in (0.01, 0.05):
            yield against_crown("500 columns", hidden, radius, 1)
