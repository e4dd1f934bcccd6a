import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog, minimize
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, OneHotEncoder, StandardScaler
from sklearn.svm import SVR

import overparam as op
from overparam.attacks import attack
from overparam.models import read_model
from overparam.preprocessing import SpectralSteps
from tests.preprocessing.spectra import make_spectra

CHAINS = [
    "snv",
    "msc",
    "savgol:3:1:1,snv",
    "snv,detrend",
    "snv,savgol:3:1:1,snv",
    "snv,msc",
    "msc,savgol:3:1:0,snv",
    "msc,snv,msc,snv",
]
HEADS = {
    "kernel": SVR(gamma=0.5, epsilon=0.01),
    "trees": GradientBoostingRegressor(n_estimators=8, max_depth=2, random_state=0),
    "network": MLPRegressor(hidden_layer_sizes=(6,), solver="lbfgs", max_iter=30, random_state=0),
}


def fitted(steps, n_features, head=None, columns=None, seed=0):
    X, y = make_spectra(30, n_features, seed)
    head = Ridge(1e-3) if head is None else head
    return make_pipeline(SpectralSteps(steps, columns), head).fit(X, y), X[:4], y[:4]


def interval(model, X, y, threat):
    found = attack(read_model(model, X, threat), y)
    assert found.method in ("exact", "bracket")
    return found.interval


def ends(found):
    return found.lowest, found.highest, found.lower_bound, found.upper_bound


def grid(threat, n_features, levels):
    """Return allowed changes: the sums of a grid on each part's ball."""
    changes = np.zeros((1, n_features))
    for part in threat.parts:
        size = n_features if part.basis is None else part.basis.shape[1]
        z = np.array(list(itertools.product(np.linspace(-1, 1, levels), repeat=size)))
        z = z[np.count_nonzero(z, axis=1) <= (part.max_features or size)]
        z /= np.maximum(np.linalg.norm(z, part.p, axis=1, keepdims=True), 1)
        changes = (changes[:, None] + part.push_forward(part.radius * z)).reshape(-1, n_features)
    return changes


def extremes_on_grid(model, X, threat, levels):
    changes, found = grid(threat, X.shape[1], levels), []
    for row in X:
        points = row + changes
        if threat.is_bounded:
            inside = (points >= np.minimum(threat.lower, row)) & (
                points <= np.maximum(threat.upper, row)
            )
            points = points[inside.all(axis=1)]
        values = model.predict(points)
        found.append([values.min(), values.max()])
    return np.transpose(found)


def threats(size):
    rng = np.random.default_rng(1)
    scale, basis = rng.uniform(0.3, 1, 5), rng.normal(size=(5, 2)) / 2
    return {
        "linf": (op.Threat(np.inf, size, scale=scale), 5),
        "l2": (op.Threat(2, size, scale=scale), 5),
        "l1": (op.Threat(1, size), 5),
        "l3": (op.Threat(3, size), 5),
        "sparse": (op.Threat(np.inf, size, max_features=2), 5),
        "box basis": (op.Threat(np.inf, size, basis=basis), 41),
        "round basis": (op.Threat(2, size, basis=basis), 41),
        "sum": (op.Threat(2, size, basis=basis) + op.Threat(np.inf, size / 3), 3),
        "bounds": (op.Threat(np.inf, size, lower=0.9, upper=2.0), 5),
        "cut basis": (op.Threat(2, size, basis=basis, lower=0.9, upper=2.0), 41),
    }


@pytest.mark.parametrize("name", threats(1))
@pytest.mark.parametrize("size", [0.01, 0.15, 1.5])
def test_no_point_of_a_grid_passes_the_bracket(name, size):
    threat, levels = threats(size)[name]
    # Large threats take longest, so each is tried on every other chain.
    chains = CHAINS if size == 0.01 else CHAINS[(len(name) + (size > 1)) % 2 :: 2]
    for seed, steps in enumerate(chains):
        model, X, y = fitted(steps, 5, seed=seed)
        low, high, lower, upper = ends(interval(model, X, y, threat))
        least, most = extremes_on_grid(model, X, threat, levels)
        assert (lower <= least + 1e-9).all(), steps
        assert (upper >= most - 1e-9).all(), steps
        if size == 0.01:
            slack = 0.01 * (high - low) + 1e-9
            assert (low <= least + slack).all(), steps
            assert (high >= most - slack).all(), steps
            # These two have corners that the bound does not visit, and that nearly tie.
            widest = 1.1 if name in ("l1", "cut basis") else 1.02
            assert np.sum(upper - lower) <= widest * np.sum(high - low) + 1e-9, steps


def test_msc_is_exact_as_a_linear_program_shows():
    model, X, y = fitted("msc", 30)
    threat = op.Threat(radius=0.05, lower=0.5)
    found = attack(read_model(model, X, threat), y)
    assert found.method == "exact"
    reference = make_spectra(30, 30)[0].mean(axis=0)
    slope, offset = np.linalg.pinv(np.c_[reference, np.ones(30)])
    coef = model[-1].coef_
    for row, high in zip(X, found.interval.highest, strict=True):
        # Charnes and Cooper: the variables are the row over its divisor, and 1 over the divisor.
        least = np.maximum(row - 0.05, np.minimum(row, 0.5))
        box = np.block([[np.eye(30), -(row + 0.05)[:, None]], [-np.eye(30), least[:, None]]])
        gains = np.r_[coef - coef.sum() * offset, 0]
        best = linprog(-gains, box, np.zeros(60), [np.r_[slope, 0]], [1], bounds=(None, None))
        assert high == pytest.approx(model[-1].intercept_ - best.fun, rel=1e-8)


@pytest.mark.parametrize("steps", ["snv", "msc", "savgol:7:2:1", "detrend", "snv,savgol:7:2:1,msc"])
def test_an_offset_changes_nothing_and_that_is_proven(steps):
    model, X, y = fitted(steps, 40)
    result = op.audit(model, X, y, op.Threat.drift(40, "offset", radius=50.0))
    assert result.exact
    assert result.adversarial_risk_upper == pytest.approx(result.risk, rel=1e-7)


@pytest.mark.parametrize("steps", ["snv", "savgol:7:2:1,snv"])
def test_a_strong_optimiser_stays_inside_a_narrow_bracket(steps):
    model, X, y = fitted(steps, 24)
    low, high, lower, upper = ends(interval(model, X[:1], y[:1], op.Threat(radius=0.01)))
    rng = np.random.default_rng(0)
    for sign, attained, bound in [(-1, low, lower), (1, high, upper)]:

        def fall(change, sign=sign):
            values = -sign * model.predict(X[0] + change + 1e-7 * np.eye(25, 24, -1))
            return values[0], (values[1:] - values[0]) / 1e-7

        options = {"jac": True, "bounds": [(-0.01, 0.01)] * 24, "tol": 1e-14}
        best = -min(minimize(fall, x, **options).fun for x in rng.uniform(-0.01, 0.01, (3, 24)))
        assert sign * attained[0] - 1e-4 * (high - low)[0] <= sign * bound[0] >= best - 1e-10
        assert sign * attained[0] >= best - 1e-4 * (high - low)[0]
    assert upper - lower <= 1.005 * (high - low)


def test_a_spectrum_that_can_be_flattened_has_the_bound_of_the_whole_sphere():
    model, X, y = fitted("snv", 6)
    low, high, lower, upper = ends(interval(model, X, y, op.Threat(radius=10.0)))
    coef, intercept = model[-1].coef_, model[-1].intercept_
    span = np.sqrt(6) * np.linalg.norm(coef - coef.mean())
    np.testing.assert_allclose([lower, upper], np.tile([[-span], [span]], 4) + intercept, atol=1e-9)
    assert (high - low > 0.99 * 2 * span).all()


def test_msc_has_no_bound_where_its_slope_can_vanish():
    model, X, y = fitted("msc", 6)
    result = op.audit(model, X, y, op.Threat(radius=10.0))
    assert result.adversarial_risk_upper == np.inf
    assert "at least" in repr(result)
    compared = op.compare({"msc": model}, *make_spectra(30, 6), op.Threat(radius=10.0), cv=2)
    assert compared.table.loc["msc", "evidence"] == "at least"
    assert "inf" not in compared.verdict
    assert not result.exact
    assert 100 < result.adversarial_risk < np.inf


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("head", HEADS)
def test_a_head_behind_snv_is_bounded_where_a_spectrum_can_be_flattened(head):
    model, X, y = fitted("snv", 5, HEADS[head])
    _, _, lower, upper = ends(interval(model, X[:1], y[:1], op.Threat(radius=10.0)))
    values = model.predict(np.random.default_rng(0).normal(size=(2000, 5)))
    assert -np.inf < lower[0] <= values.min() + 1e-9
    assert np.inf > upper[0] >= values.max() - 1e-9


def test_a_smooth_head_is_attacked_along_the_bounds_that_a_drift_meets():
    model, X, y = fitted("snv", 8, SVR(gamma=0.1, epsilon=0.01))
    X, y, step = X[:1], y[:1], 1e-6 * np.eye(8)
    threat = op.Threat.drift(8, "smooth", 1e-4) + op.Threat(2, 1e-4)
    threat = threat.within(lower=np.where(np.arange(8) % 2, X[0], np.nan))
    slopes = (model.predict(X + step) - model.predict(X - step)) / 2e-6
    low, high, _, _ = ends(interval(model, X, y, threat))
    tangent = ends(threat.interval(model.predict(X), slopes, X))
    assert high - low == pytest.approx(tangent[1] - tangent[0], rel=0.01)


@pytest.mark.parametrize("steps", ["snv", "msc"])
@pytest.mark.parametrize("name", ["linf", "l2", "round basis", "sum"])
def test_a_column_beside_the_spectrum_is_attacked_with_it(steps, name):
    model, X, y = fitted(steps, 5, columns=[0, 1, 3, 4])
    for size in (0.4, 0.01):
        threat, levels = threats(size)[name]
        low, high, lower, upper = ends(interval(model, X, y, threat))
        least, most = extremes_on_grid(model, X, threat, levels)
        assert (lower <= least + 1e-9).all()
        assert (upper >= most - 1e-9).all()
    assert (upper - lower <= 1.05 * (high - low)).all()


@pytest.mark.parametrize("steps", ["snv", "msc"])
@pytest.mark.parametrize("name", ["linf", "l2", "box basis", "sum"])
def test_gaps_are_filled_and_do_not_move(steps, name):
    X, y = make_spectra(30, 5)
    X[[0, 1, 1], [2, 0, 4]] = np.nan
    model = make_pipeline(SimpleImputer(), SpectralSteps(steps), Ridge(1e-3)).fit(X, y)
    for size in (0.2, 0.01):
        threat, levels = threats(size)[name]
        low, high, lower, upper = ends(interval(model, X[:3], y[:3], threat))
        least, most = extremes_on_grid(model, X[:3], threat, levels)
        assert (lower <= least + 1e-9).all()
        assert (upper >= most - 1e-9).all()
    assert (upper - lower <= 1.02 * (high - low)).all()


@pytest.mark.parametrize(
    "steps",
    [
        [Normalizer()],
        [StandardScaler(), Normalizer()],
        [SpectralSteps("msc"), StandardScaler(), SpectralSteps("snv")],
        [SpectralSteps("msc"), StandardScaler(with_mean=False), SpectralSteps("msc")],
        [SpectralSteps("snv"), StandardScaler(), SpectralSteps("snv")],
        [make_pipeline(SpectralSteps("detrend"), Normalizer(), StandardScaler()), Normalizer()],
    ],
)
def test_ratios_in_any_order_with_other_steps_are_bracketed(steps):
    X, y = make_spectra(30, 5)
    model, threat = make_pipeline(*steps, Ridge(1e-3)).fit(X, y), op.Threat(radius=0.003)
    low, high, lower, upper = ends(interval(model, X[:4], y[:4], threat))
    least, most = extremes_on_grid(model, X[:4], threat, 3)
    assert (lower <= least + 1e-9).all()
    assert (upper >= most - 1e-9).all()
    assert np.isfinite(upper - lower).all()
    assert (high - low >= 0.99 * (most - least)).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("steps", ["snv", "savgol:3:1:0,msc"])
@pytest.mark.parametrize("head", HEADS)
def test_a_nonlinear_head_is_bracketed(steps, head):
    model, X, y = fitted(steps, 5, HEADS[head])
    for name in ("linf", "round basis"):
        threat, levels = threats(0.03)[name]
        low, high, lower, upper = ends(interval(model, X, y, threat))
        least, most = extremes_on_grid(model, X, threat, levels)
        assert (lower <= least + 1e-9).all()
        assert (upper >= most - 1e-9).all()
        assert np.isfinite(upper - lower).all()
        assert np.sum(high - low) >= 0.9 * np.sum(most - least)


def test_each_of_several_targets_gets_its_own_bracket():
    X, y = make_spectra(30, 8)
    Y, threat = np.c_[y, X[:, 2]], op.Threat(2, 0.05)
    model = make_pipeline(SpectralSteps("snv"), Ridge(1e-3))
    both = op.audit(model.fit(X, Y), X, Y, threat).worst_error_upper
    alone = op.audit(model.fit(X, Y[:, 1]), X, Y[:, 1], threat).worst_error_upper
    np.testing.assert_allclose(both[:, 1], alone, rtol=1e-6)


@pytest.mark.parametrize(
    "steps", ["detrend:2,savgol:15:2:1", "detrend:2,savgol:15:2:0,snv,msc,snv"]
)
def test_wide_spectra_are_audited_without_a_square_matrix(steps):
    model, X, y = fitted(steps, 20_000, Ridge(10.0))
    tracemalloc.start()
    result = op.audit(model, X[:2], y[:2], op.Threat(radius=1e-3))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.risk < result.adversarial_risk_upper < 1.01 * result.adversarial_risk
    assert peak < 8 * 20_000**2 / 10


@pytest.mark.parametrize("steps", ["snv", "detrend:0,msc", "detrend"])
def test_a_column_transformer_may_correct_some_columns(steps):
    X, y = make_spectra(30, 5)
    frame = pd.DataFrame(X, columns=list("abcde")).assign(batch=list("xyz") * 10)
    frame.loc[1, "b"] = np.nan
    spectrum = make_pipeline(SimpleImputer(), SpectralSteps(steps), StandardScaler())
    columns = make_column_transformer(
        (OneHotEncoder(), ["batch"]), (spectrum, list("bcde")), (StandardScaler(), ["a"])
    )
    model = make_pipeline(columns, Ridge(0.1)).fit(frame, y)
    result = op.audit(model, frame[:3], y[:3], op.Threat(radius=0.01))
    corners = np.array(list(itertools.product([-0.01, 0.01], repeat=5)))
    for row, upper in enumerate(result.worst_error_upper):
        moved = frame.iloc[[row] * len(corners)].copy()
        moved[list("abcde")] += corners
        worst = np.abs(model.predict(moved) - y[row]).max()
        assert worst - 1e-9 <= upper <= 1.02 * worst


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("head", HEADS)
def test_a_baseline_correction_keeps_the_bracket_of_a_nonlinear_head(head):
    # Past 64 columns the correction's matrix is not made dense.
    model, X, y = fitted("detrend", 70, HEADS[head])
    for threat in (op.Threat(radius=0.002), op.Threat.drift(70, "smooth", radius=0.02)):
        _, _, lower, upper = ends(interval(model, X[:2], y[:2], threat))
        values = model.predict(X[0] + threat.attack(np.random.default_rng(0).normal(size=(50, 70))))
        assert -np.inf < lower[0] <= values.min() + 1e-9
        assert np.inf > upper[0] >= values.max() - 1e-9


def test_a_kernel_behind_a_wide_filter_is_bracketed_without_a_square_matrix():
    model, X, y = fitted("savgol:5:2:0,detrend", 5000, SVR(gamma=1e-3, epsilon=0.01))
    tracemalloc.start()
    result = op.audit(model, X[:1], y[:1], op.Threat(radius=1e-3))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.risk < result.adversarial_risk <= result.adversarial_risk_upper < np.inf
    assert peak < 8 * 5000**2 / 2
