"""Audits under sums and bounds: attacked rows are possible rows, and bounds hold."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from overparam import RandomFeaturesRegressor, Threat, audit

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 1, (40, 3)).round(1)
Y = np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2]
MODELS = {
    "ridge": Ridge(0.1),
    "kernel": make_pipeline(StandardScaler(), KernelRidge(kernel="rbf", gamma=0.2, alpha=0.1)),
    "fourier": RandomFeaturesRegressor(n_features=30, alpha=0.1, random_state=0),
    "relu": RandomFeaturesRegressor(n_features=30, kind="relu", alpha=0.1, random_state=0),
    "root": make_pipeline(FunctionTransformer(np.sqrt), Ridge(0.1)),
}
GRID = np.array(list(product(np.linspace(-1, 1, 21), repeat=3)))
DISC = GRID[np.linalg.norm(GRID, axis=1) <= 1]
THREATS = {
    "box": (Threat(radius=0.3), 0.3 * GRID),
    "ball": (Threat(2, 0.3), 0.3 * DISC),
    "one": (Threat(radius=0.3, max_features=1), 0.3 * GRID[np.count_nonzero(GRID, axis=1) <= 1]),
    "sum": (
        Threat.drift(3, "offset", 0.2) + Threat(2, 0.1, frozen=[2]),
        0.2 * GRID[:, :1] + 0.1 * DISC[np.arange(len(GRID)) % len(DISC)] * [1, 1, 0],
    ),
}


@pytest.mark.parametrize("shape", THREATS)
@pytest.mark.parametrize("name", MODELS)
def test_the_interval_matches_a_grid_within_the_bounds(name, shape):
    model, (threat, changes), rows = MODELS[name].fit(X, Y), THREATS[shape], X[:6]
    result = audit(model, rows, Y[:6], threat.within(0, 1))
    assert result.X_adv.min() >= 0
    assert result.X_adv.max() <= 1
    for direction in RNG.normal(size=(50, 3)):
        assert ((result.X_adv - rows) @ direction <= threat.max_shift(direction) + 1e-7).all()
    found, slack = result.interval, 0.03 * np.ptp(Y)
    for row, points in enumerate(rows[:, None] + changes):
        values = model.predict(points[((points >= 0) & (points <= 1)).all(axis=1)])
        assert found.lower_bound[row] - 1e-9 <= values.min() >= found.lowest[row] - slack
        assert found.upper_bound[row] + 1e-9 >= values.max() <= found.highest[row] + slack
    assert result.method == {"ridge": "affine", "root": "search"}.get(name, "bracket")


@pytest.mark.parametrize("name", ["ridge", "kernel", "function"])
@pytest.mark.parametrize("threat", [Threat(radius=1, max_features=2), Threat(1, 2)])
def test_markers_stay_whole(name, threat):
    rng = np.random.default_rng(1)
    markers = rng.integers(0, 2, (30, 7)).astype(float)
    y = markers[:, 0] * markers[:, 1] + markers @ rng.normal(size=7)
    model = MODELS.get(name, MODELS["kernel"]).fit(markers, y)
    result = audit(model.predict if name == "function" else model, markers, y, threat.within(0, 1))
    assert np.isin(result.X_adv, [0, 1]).all()
    assert (result.X_adv != markers).sum(axis=1).max() == 2
    flips = np.array([each for each in product([0, 1], repeat=7) if sum(each) <= 2])
    values = model.predict(np.abs(markers[:, None] - flips).reshape(-1, 7)).reshape(30, -1)
    truth = np.mean(np.abs(values - y[:, None]).max(axis=1) ** 2)
    assert (
        0.98 * truth
        <= result.adversarial_risk
        <= truth + 1e-9
        <= result.adversarial_risk_upper + 2e-9
    )


@pytest.mark.parametrize(("function", "lower"), [(np.sqrt, "0"), (np.log, "0.01")])
def test_the_advice_for_a_limited_domain_works(function, lower):
    rows = X + 0.01
    model = make_pipeline(FunctionTransformer(function), Ridge()).fit(rows, Y)
    with pytest.raises(ValueError, match=f"bounds lower={lower}[,.] "):
        audit(model, rows, Y, Threat(radius=0.1))
    result = audit(model, rows, Y, Threat(radius=0.1, lower=float(lower)))
    slopes = np.sign(model[-1].coef_)
    ends = [model.predict(np.maximum(rows + s * 0.1 * slopes, float(lower))) for s in (-1, 1)]
    assert result.worst_error == pytest.approx(np.abs(np.array(ends) - Y).max(axis=0))


def test_the_advice_does_not_bound_columns_that_are_negative():
    rows = X - [0, 0, 0.5]
    with pytest.raises(ValueError, match=r"bounds lower=np.where\(X.min\(axis=0\) >= 0"):
        audit(lambda X: np.sqrt(X[:, 0]) + X[:, 2], rows, Y, Threat(radius=0.1))


def test_curves_level_off_at_the_bounds():
    model = Ridge(0.1).fit(X, y := X @ [1.0, -1.0, 0.5])
    threat = Threat(radius=0.05, lower=0, upper=1)
    result = audit(model, X, y, threat)
    ends = model.intercept_ + np.array(
        [[model.coef_.clip(max=0).sum()], [model.coef_.clip(0).sum()]]
    )
    most = np.mean(np.abs(ends - y).max(axis=0) ** 2)
    assert result.curve([1, 50]).adversarial_risk.tolist() == pytest.approx([most, most])
    crossing = audit(model, X, y, threat.with_radius(result.break_even_radius))
    assert crossing.adversarial_risk == pytest.approx(y.var(), rel=0.03)


def test_parts_may_cover_different_columns_of_a_table_with_text():
    frame = pd.DataFrame(X, columns=list("abc")).assign(site=["n", "s"] * 20)
    encoder = make_column_transformer((OneHotEncoder(), ["site"]), remainder="passthrough")
    model = make_pipeline(encoder, Ridge()).fit(frame, Y)
    numbers = frame[["c", "a", "b"]]
    measured = Threat.from_pairs(numbers, numbers * 1.1, lower={"a": 2})
    result = audit(model, frame, Y, measured + Threat.relative(frame) + Threat(radius=0.1))
    assert result.exact
    assert (result.X_adv.a >= frame.a).all()
    assert (result.X_adv.b < frame.b).any()
    assert result.X_adv.site.equals(frame.site)


def test_a_kernel_behind_an_imputer_keeps_its_bracket():
    rows = np.where(np.eye(40, 3) > 0, np.nan, X)
    model = make_pipeline(SimpleImputer(), MODELS["kernel"]).fit(rows, Y)
    found = audit(model, rows[:3], Y[:3], Threat(radius=0.2)).interval
    values = np.array([model.predict(row + 0.2 * GRID) for row in rows[:3]])
    assert found.highest == pytest.approx(values.max(axis=1), abs=1e-3)
    assert (values.max(axis=1) <= found.upper_bound).all()
    assert np.isfinite(found.upper_bound).all()
