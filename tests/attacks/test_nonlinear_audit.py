import itertools
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import ensemble
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.datasets import load_diabetes
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import Nystroem, RBFSampler
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

from overparam import RandomFeaturesRegressor, Threat, audit
from overparam.attacks import _search

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
SPREAD = np.array([1.0, 30.0])
X_ALL = rng.normal(size=(90, 2)) * SPREAD + 50
Y_ALL = np.sin((X_ALL - 50) / SPREAD @ [[2, 1], [1, -1]]) + 0.1 * rng.normal(size=(90, 2))
X, y, X_TRAIN, Y_TRAIN = X_ALL[:10], Y_ALL[:10, 0], X_ALL[10:], Y_ALL[10:]


def scaled(*steps):
    return make_pipeline(StandardScaler(), *steps)


def grid_range(predict, X, threat, count=41):
    z = np.array(list(itertools.product(np.linspace(-1, 1, count), repeat=2)))
    z = z[np.linalg.norm(z, threat.p, axis=1) <= 1]
    z = z[np.count_nonzero(z, axis=1) <= (threat.max_features or 2)]
    points = X[:, None] + threat.push_forward(threat.radius * z)
    values = predict(points.reshape(-1, 2)).reshape(len(X), -1)
    return values.min(axis=1), values.max(axis=1)


def assert_attained_inside(result, predict, X, y, threat):
    z = (result.X_adv - X) / threat.scale
    assert np.linalg.norm(z, threat.p, axis=1).max() <= threat.radius * (1 + 1e-9)
    assert np.count_nonzero(z, axis=1).max() <= (threat.max_features or X.shape[1])
    assert result.worst_error == pytest.approx(np.abs(predict(result.X_adv).ravel() - y))


BRACKETED = [
    scaled(RBFSampler(n_components=60, random_state=0), StandardScaler(), Ridge()),
    make_pipeline(PCA(whiten=True), RBFSampler(n_components=30, random_state=0), PLSRegression()),
    GridSearchCV(scaled(KernelRidge(kernel="rbf")), {"kernelridge__alpha": [0.01, 1]}, cv=2),
    make_pipeline(PCA(1, whiten=True), KernelRidge(kernel="rbf", gamma=2)),
    scaled(Nystroem(n_components=15, random_state=0), Ridge()),
    scaled(SVR(gamma=0.7)),
    *(
        scaled(RandomFeaturesRegressor(kind=kind, n_features=50, alpha=0.01, random_state=0))
        for kind in ("fourier", "relu", "rbf")
    ),
]
NETWORKS = [
    scaled(MLPRegressor(hidden_layer_sizes=(20, 9), solver="lbfgs", max_iter=40, random_state=0)),
    scaled(
        MLPRegressor(
            hidden_layer_sizes=(20,), activation="tanh", solver="lbfgs", max_iter=40, random_state=0
        )
    ),
]
SEARCHED = [
    scaled(SVR()),
    scaled(KNeighborsRegressor(2)),
    ensemble.AdaBoostRegressor(n_estimators=8, random_state=0),
]
SOLVED = [
    make_pipeline(PCA(), DecisionTreeRegressor(random_state=0)),
    ensemble.RandomForestRegressor(8, random_state=0),
    ensemble.BaggingRegressor(max_features=1, n_estimators=4, random_state=0),
    scaled(ensemble.GradientBoostingRegressor(n_estimators=15, random_state=0)),
    ensemble.HistGradientBoostingRegressor(max_iter=10, min_samples_leaf=3),
]
THREATS = [
    Threat(radius=0.2, scale=SPREAD),
    Threat(2, 0.2, scale=SPREAD),
    Threat(1, 0.2, scale=SPREAD),
    Threat(3, 0.2, scale=SPREAD, max_features=1),
]


@pytest.mark.parametrize("threat", THREATS, ids=lambda threat: threat.label)
@pytest.mark.parametrize(
    ("model", "method"),
    [(m, "bracket") for m in BRACKETED + NETWORKS]
    + [(m, "search") for m in SEARCHED]
    + [(m, "exact") for m in SOLVED],
)
def test_attack_matches_a_grid_search(model, method, threat):
    may_close, model = model in NETWORKS, clone(model).fit(X_TRAIN, Y_TRAIN[:, 0])
    result = audit(model, X, y, threat)
    if "PCA" in repr(model) and method == "exact" and threat.max_features:
        method = "bracket"  # Behind a projection, the proof for trees leaves out max_features.
    assert (result.method, result.exact) in [
        (method, method == "exact"),
        *[("exact", True)] * may_close,
    ]
    assert math.isfinite(result.adversarial_risk_upper) == (method != "search")
    assert_attained_inside(result, model.predict, X, y, threat)
    lowest, highest = grid_range(model.predict, X, threat)
    interval = result.interval
    assert (
        (interval.lower_bound <= lowest + 1e-12) & (highest <= interval.upper_bound + 1e-12)
    ).all()
    share = 0.995 if method == "bracket" else 0.95
    assert np.mean(interval.highest - interval.lowest) >= share * np.mean(highest - lowest)


@given(
    seed=st.integers(0, 2**16),
    index=st.sampled_from([0, 1, 3, 4]),
    p=st.sampled_from([1, 1.5, 2, 4, np.inf]),
    radius=st.sampled_from([0.01, 0.1, 3]),
)
def test_no_point_beats_the_bound_of_a_pipeline(seed, index, p, radius):
    rng = np.random.default_rng(seed)
    model = clone(BRACKETED[index]).fit(X_TRAIN, rng.normal(size=80))
    threat = Threat(p, radius, scale=SPREAD, basis=rng.normal(size=(2, 2)) if seed % 2 else None)
    interval = audit(model, X[:3], y[:3], threat).interval
    lowest, highest = grid_range(model.predict, X[:3], threat, count=15)
    assert (interval.lower_bound <= lowest + 1e-12).all()
    assert (highest <= interval.upper_bound + 1e-12).all()


@pytest.mark.parametrize("alpha", [1, 1e-6])
@pytest.mark.parametrize("name", ["diabetes", "gasoline"])
def test_fourier_bracket_is_tight_on_real_data(name, alpha, public_data):
    if name == "diabetes":
        X, y = load_diabetes(return_X_y=True)
    else:
        X = pd.read_csv(public_data("gasoline.csv"))
        X, y = X.drop(columns="octane"), X["octane"]
    test = np.arange(len(y)) % 4 == 0
    model = scaled(RBFSampler(gamma="scale", n_components=500, random_state=0), Ridge(alpha))
    result = audit(model.fit(X[~test], y[~test]), X[test], y[test], Threat.relative(X))
    assert result.risk < result.adversarial_risk
    assert result.adversarial_risk_upper <= 1.1**2 * result.adversarial_risk


def test_pls_scores_are_not_mistaken_for_its_predictions():
    pls = PLSRegression(1).fit(X_TRAIN, 1e-3 * Y_TRAIN[:, 0])
    kernel = KernelRidge(kernel="rbf").fit(pls.transform(X_TRAIN), Y_TRAIN[:, 0])
    model = make_pipeline(pls, kernel)
    highest = grid_range(model.predict, X, THREATS[0])[1]
    assert (highest <= audit(model, X, y, THREATS[0]).interval.upper_bound).all()


@pytest.mark.parametrize("threat", THREATS, ids=lambda threat: threat.label)
@pytest.mark.parametrize("radius", [0.05, 0.5, 5])
def test_one_tree_gives_up_every_leaf_within_reach(threat, radius):
    model = scaled(DecisionTreeRegressor(random_state=0)).fit(X_TRAIN, Y_TRAIN[:, 0])
    threat = threat.with_radius(radius)
    result = audit(model, X, y, threat)
    assert_attained_inside(result, model.predict, X, y, threat)
    lowest, highest = grid_range(model.predict, X, threat, count=101)
    assert (result.interval.lowest <= lowest).all()
    assert (result.interval.highest >= highest).all()


def test_a_needle_of_a_leaf_is_found():
    x = np.zeros((4, 30))
    x[:, 17] = [0, 0.30001, 0.30002, 0.30003]
    model = DecisionTreeRegressor().fit(x, [0, 0, 9, 0])
    result = audit(model, x[:1], [0], Threat(radius=1))
    assert result.worst_error == [9]
    assert result.rows["driver"].tolist() == [17]
    assert result.exact


@pytest.mark.parametrize("wrap", [lambda tree: tree, lambda tree: lambda X: tree.predict(X)])
@pytest.mark.parametrize("p", [1, 2, np.inf])
@pytest.mark.parametrize(("radius", "worst"), [(0.499, 0), (0.501, 5)])
def test_a_split_within_reach_is_crossed(wrap, p, radius, worst):
    x = np.zeros((2, 50))
    x[1, 31] = 1
    model = wrap(DecisionTreeRegressor().fit(x, [0, 5]))
    result = audit(model, x, [0, 5], Threat(p, radius))
    assert result.worst_error.tolist() == [worst, worst]
    expected = (False, math.inf) if callable(model) else (True, worst**2)
    assert (result.exact, result.adversarial_risk_upper) == expected


@pytest.mark.parametrize(
    "model",
    [
        lambda X: np.zeros(len(X)),
        lambda X: np.maximum(X[:, 0], 0),
        lambda X: np.clip(X.sum(axis=1), -1e4, 1e4),
        lambda X: X[:, 0] + (np.abs(X[:, 1] - X_ALL[3, 1] - 0.05) < 0.005),
        lambda X: X[:, 0] + 1e-9 * X[:, 0] * X[:, 1],
        lambda X: np.log(X[:, 0]),
        make_pipeline(MinMaxScaler(clip=True), Ridge()).fit(X_TRAIN, Y_TRAIN[:, 0]),
        type("Clipped", (Ridge,), {"predict": lambda _, X: np.abs(X[:, 0])})().fit(X, y),
    ],
)
def test_locally_straight_models_are_not_called_affine(model):
    assert audit(model, X, y, Threat(radius=0.1)).method == "search"


@pytest.mark.parametrize("with_gradient", [False, True])
@pytest.mark.parametrize("p", [1, 1.5, 2, np.inf])
def test_callable_reaches_the_known_optimum(p, with_gradient):
    rng = np.random.default_rng(1)
    inputs, w, threat = rng.normal(size=(6, 40)), rng.normal(size=40) / 9, Threat(p, 0.1)
    gradient = (lambda X: np.exp(X @ w)[:, None] * w) if with_gradient else None
    result = audit(lambda X: np.exp(X @ w), inputs, np.zeros(6), threat, gradient=gradient)
    assert result.worst_error == pytest.approx(np.exp(inputs @ w + threat.max_shift(w)), rel=1e-4)
    assert result.drivers["feature"][0] == np.abs(w).argmax()


def test_a_peak_inside_the_threat_is_found_without_a_gradient():
    peak = np.linspace(-0.7, 0.7, 12)
    result = audit(lambda X: -np.sum((X - peak) ** 2, axis=1), [[0] * 12], [-99], Threat(radius=1))
    assert result.X_adv[0] == pytest.approx(peak, abs=0.03)


def test_rows_too_costly_to_scan_are_still_attacked(monkeypatch):
    monkeypatch.setattr(_search, "_SCAN_ENTRIES", 2 * 40 * 40)
    inputs, w = np.random.default_rng(2).normal(size=(9, 40)), np.linspace(-1, 2, 40) / 9
    result = audit(lambda X: np.exp(X @ w), inputs, np.zeros(9), Threat(radius=0.1))
    assert result.worst_error == pytest.approx(np.exp(inputs @ w + 0.1 * np.abs(w).sum()))
    assert result.rows["driver"].tolist() == [39] * 9


@pytest.mark.parametrize("model", [BRACKETED[0], NETWORKS[0], SOLVED[1]])
def test_several_targets(model):
    model = clone(model).fit(X_TRAIN, Y_TRAIN)
    result = audit(model, X, Y_ALL[:10], THREATS[0])
    for target in range(2):
        lowest, highest = grid_range(lambda X, t=target: model.predict(X)[:, t], X, THREATS[0])
        truth = Y_ALL[:10, target]
        errors = np.abs(model.predict(result.X_adv[target])[:, target] - truth)
        assert result.worst_error[:, target] == pytest.approx(errors)
        assert errors.mean() >= 0.97 * np.maximum(highest - truth, truth - lowest).mean()


@pytest.mark.parametrize("last", [KernelRidge(kernel="rbf"), SOLVED[1], KNeighborsRegressor()])
def test_tables_with_text_columns(last):
    table = pd.DataFrame(X_ALL, columns=["a", "b"]).assign(site=pd.Categorical(["n", "s"] * 45))
    columns = make_column_transformer((OneHotEncoder(), ["site"]), remainder=StandardScaler())
    model = make_pipeline(columns, clone(last)).fit(table, Y_ALL[:, 0])
    result = audit(model, table[:10], y, Threat(radius=0.3, frozen=["b"]))
    assert result.X_adv[["b", "site"]].equals(table[:10][["b", "site"]])
    assert result.worst_error == pytest.approx(np.abs(model.predict(result.X_adv) - y))
    assert result.adversarial_risk > result.risk


def test_radii_of_a_bracket_and_a_refitted_model():
    model = clone(BRACKETED[0]).fit(X_TRAIN, Y_TRAIN[:, 0])
    result = audit(model, X, y, THREATS[0])
    safe, broken = result.safe_radius, result.break_even_radius
    curve = result.curve([0, safe, broken / 1.02, broken])
    assert curve["adversarial_risk_upper"][0] == pytest.approx(result.risk)
    assert curve["adversarial_risk_upper"][1] <= np.var(y)
    assert curve["adversarial_risk"][2] < np.var(y) < curve["adversarial_risk"][3]
    model.fit(X, y)
    with pytest.raises(ValueError, match="call audit again"):
        result.curve([0.5])


def test_failures_during_the_search_are_explained():
    codes = np.array([[0.0], [1.0], [2.0]])
    model = make_pipeline(OneHotEncoder(), Ridge()).fit(codes, [0, 1, 5])
    with pytest.raises(ValueError, match="freeze the columns"):
        audit(model, codes, [0, 1, 5], Threat())
    assert audit(model, codes, [0, 1, 5], Threat(frozen=[0])).exact
    with pytest.raises(ValueError, match=r"gradient has shape \(20, 1\)"):
        audit(lambda X: X[:, 0] ** 2, X, y, Threat(), gradient=lambda X: X[:, :1])


def test_figure_is_attained_when_a_prediction_depends_on_the_other_rows():
    def centred(X):
        return X[:, 0] - X[:, 0].mean()

    result = audit(centred, X, y, THREATS[0])
    assert result.method == "search"
    assert_attained_inside(result, centred, X, y, THREATS[0])
