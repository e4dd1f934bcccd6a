"""Only structure proves anything, and a structure that was misread is dropped."""

import itertools
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import savgol_filter
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA, FactorAnalysis
from sklearn.ensemble import VotingRegressor
from sklearn.feature_selection import RFE, RFECV, SelectKBest, f_regression
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct
from sklearn.kernel_approximation import Nystroem, RBFSampler
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    PolynomialFeatures,
    RobustScaler,
    StandardScaler,
)
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

import overparam as op
from overparam.models import Affine, BlackBox, Form, measure, read_model, register

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(40, 3)) * [1, 100, 0.01] + [0, 500, 1], columns=list("abc"))
y = (X / X.std()) @ [3, -1, 0.2] + 0.1 * rng.normal(size=40)
THREAT = op.Threat.relative(X, radius=0.1)


def grid_range(model, X, threat, count=7):
    z = np.array(list(itertools.product(np.linspace(-1, 1, count), repeat=X.shape[1])))
    z = z[np.linalg.norm(z, threat.p, axis=1) <= 1]
    points = X.to_numpy()[:, None] + threat.push_forward(threat.radius * z)
    table = pd.DataFrame(points.reshape(-1, X.shape[1]), columns=X.columns)
    values = model.predict(table).reshape(len(X), -1)
    return values.min(axis=1), values.max(axis=1)


def by_name(last):
    columns = make_column_transformer((StandardScaler(), ["a"]), (MinMaxScaler(), ["b"]))
    return make_pipeline(columns, last)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        lambda model: TransformedTargetRegressor(model, transformer=StandardScaler()),
        lambda model: VotingRegressor([("only", model)]),
        lambda model: make_pipeline(FunctionTransformer(), GridSearchCV(model, {}, cv=2)),
    ],
)
@pytest.mark.parametrize("columns", [list("cba"), list("bca"), list("ab"), list("dbac")])
def test_columns_picked_by_name_may_come_in_any_order(wrap, columns):
    model = wrap(by_name(Ridge())).fit(X, y)
    table = X.assign(d=X["a"] ** 2)[columns]
    try:
        model.predict(table)
    except ValueError:
        with pytest.raises(ValueError, match="feature"):
            op.audit(model, table, y, op.Threat.relative(table))
        return
    expected = op.audit(model, X, y, THREAT)
    result = op.audit(model, table, y, op.Threat.relative(table, radius=0.1))
    lowest, highest = grid_range(model, X, THREAT, count=2)
    assert result.exact
    assert result.worst_error == pytest.approx(np.maximum(highest - y, y - lowest))
    assert result.drivers["feature"][:2].tolist() == expected.drivers["feature"][:2].tolist()


def test_recursive_elimination_is_read_as_it_predicts():
    model = RFECV(Ridge(), cv=2).fit(X, 5 * X["a"])
    form = read_model(model, X).form
    assert form.predict(X.to_numpy())[:, 0] == pytest.approx(model.predict(X))


@pytest.mark.parametrize("gamma", [None, 3.0])
def test_a_kernel_width_in_kernel_params_is_the_one_that_counts(gamma):
    table = (X - X.mean()) / X.std()
    sampler = Nystroem(gamma=gamma, kernel_params={"gamma": 10}, n_components=40, random_state=0)
    model = make_pipeline(sampler, Ridge(1e-3)).fit(table, y)
    threat = op.Threat(radius=0.1)
    result = op.audit(model, table[:1], y[:1], threat)
    lowest, highest = grid_range(model, table[:1], threat, count=15)
    assert result.method == "bracket"
    assert result.interval.lower_bound <= lowest <= highest <= result.interval.upper_bound


def notched(X):
    return X["a"] - 5.0 * (np.abs(X["a"] - 0.0123456) < 1e-12)


def test_probing_proves_nothing():
    process = GaussianProcessRegressor(DotProduct() + RBF(1e-5), optimizer=None).fit(X[["a"]], y)
    for model in (process, notched):
        table = X[["a"]] + 0.01
        result = op.audit(model, table, y, op.Threat(radius=0.1))
        assert not result.exact
        assert result.adversarial_risk_upper == math.inf
        assert result.safe_radius == 0
        assert "at least" in repr(result)
        assert np.isinf(result.curve([0.2])["adversarial_risk_upper"]).all()


def smoothed(X):
    return savgol_filter(np.asarray(X), 5, 2)


@pytest.mark.parametrize(
    "front",
    [
        op.Linear(smoothed),
        op.Linear(FunctionTransformer(smoothed)),
        FactorAnalysis(2),
        RFE(Ridge(), n_features_to_select=2),
    ],
)
def test_a_linear_step_before_a_kernel_machine_keeps_the_bracket(front):
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(40, 5))).add_prefix("x")
    model = make_pipeline(clone(front), KernelRidge(kernel="rbf")).fit(table, y)
    threat = op.Threat(radius=0.05)
    result = op.audit(model, table[:4], y[:4], threat)
    lowest, highest = grid_range(model, table[:4], threat, count=3)
    assert result.method == "bracket"
    assert (result.interval.lower_bound <= lowest).all()
    assert (highest <= result.interval.upper_bound).all()
    assert result.adversarial_risk_upper < 1.1 * result.adversarial_risk


def test_a_fitted_model_is_declared_without_refitting():
    model = make_pipeline(FunctionTransformer(np.negative), Ridge()).fit(X, y)
    probed, declared = (op.audit(each, X, y, THREAT) for each in (model, op.Linear(model)))
    assert (probed.method, declared.method) == ("probed", "affine")
    assert "op.Linear" in repr(probed)
    assert declared.adversarial_risk_upper == pytest.approx(probed.adversarial_risk)


def test_a_linear_function_in_single_precision_can_be_declared():
    weights = np.float32([3, -0.01, 20])
    model = op.Linear(lambda X: X.to_numpy(np.float32) @ weights)
    result = op.audit(model, X, y, THREAT)
    assert result.exact
    assert result.coef == pytest.approx(weights, rel=1e-4)


@pytest.mark.parametrize("function", [np.tanh, np.abs, np.sqrt, lambda X: X.clip(upper=1e4)])
def test_a_false_declaration_is_refused(function):
    model = make_pipeline(op.Linear(function), Ridge()).fit(X.abs(), y)
    with pytest.raises(ValueError, match="declared linear"), np.errstate(invalid="ignore"):
        op.audit(model, X.abs(), y, THREAT)


@pytest.mark.parametrize("n_rows", [1, 40])
@pytest.mark.parametrize("radius", [0, 1e-9, 0.1])
@pytest.mark.parametrize("wrong", [[0, 1, 1], [1, 1, 1.001], [0, 0, 0]])
def test_a_reader_that_is_wrong_proves_nothing(wrong, radius, n_rows):
    class Own(RegressorMixin, BaseEstimator):
        def predict(self, X):
            return np.asarray(X) @ [1.0, 0.01, 100.0]

    register(Own)(lambda step, given: Affine(np.multiply(wrong, [1.0, 0.01, 100.0])))
    result = op.audit(Own(), X[:n_rows], y[:n_rows], THREAT.with_radius(radius))
    assert result.method == "probed"
    assert result.coef == pytest.approx([1.0, 0.01, 100.0])


def test_a_bound_that_an_attack_passes_is_dropped():
    class Own(RegressorMixin, BaseEstimator):
        def predict(self, X):
            return np.sin(np.asarray(X)[:, 0])

    class TooTight(Form):
        def predict(self, X):
            return np.sin(X[:, :1])

        def bounds(self, X, reach, output):
            return np.sin(X[:, 0]) - 1e-3, np.sin(X[:, 0]) + 1e-3

    register(Own)(lambda step, given: TooTight())
    result = op.audit(Own(), X, y, THREAT)
    assert (result.method, result.adversarial_risk_upper) == ("search", math.inf)


def test_a_class_is_declared_by_one_registration():
    class Differences(BaseEstimator):
        def fit(self, X, y=None):
            return self

        def transform(self, X):
            return np.diff(X, axis=1)

    model = make_pipeline(Differences(), Ridge()).fit(X, y)
    assert op.audit(model, X, y, THREAT).method == "probed"
    register(Differences)(measure)
    assert op.audit(model, X, y, THREAT).method == "affine"


def test_changed_ways_of_predicting_are_not_read_as_the_parent():
    class Private(Ridge):
        def _decision_function(self, X):
            return np.minimum(super()._decision_function(X), 1e9)

    patched = Ridge().fit(X, y)
    patched.predict = lambda X: np.minimum(Ridge.predict(patched, X), 1e9)
    for model in (Private().fit(X, y), patched):
        assert type(read_model(model, X).form) is BlackBox


def test_a_classifier_is_refused_without_advice_to_audit_its_scores():
    with pytest.raises(ValueError, match="classifier") as refusal:
        op.audit(LogisticRegression().fit(X, y > y.median()), X, y, THREAT)
    assert "score" not in str(refusal.value)


TRANSFORMERS = [
    StandardScaler(),
    RobustScaler(),
    MinMaxScaler(),
    MinMaxScaler(clip=True),
    PCA(2, whiten=True),
    FactorAnalysis(2),
    SelectKBest(f_regression, k=2),
    make_union(PCA(1), StandardScaler()),
    make_column_transformer((MinMaxScaler(), [1]), remainder="passthrough"),
    op.Linear(lambda X: np.cumsum(X, axis=1)),
    FunctionTransformer(np.tanh),
    PolynomialFeatures(2),
    RBFSampler(n_components=20, random_state=0),
    Nystroem(kernel_params={"gamma": 3}, n_components=10, random_state=0),
]
REGRESSORS = [
    Ridge(),
    PLSRegression(1),
    RFE(Ridge(), n_features_to_select=1),
    KernelRidge(kernel="rbf", gamma=2, alpha=1e-3),
    SVR(gamma="auto"),
    op.RandomFeaturesRegressor("relu", 30, alpha=0.1),
    VotingRegressor([("a", Ridge()), ("b", KernelRidge())], weights=[1, 3]),
]
WRAPPERS = [
    lambda model: model,
    lambda model: TransformedTargetRegressor(model, transformer=MinMaxScaler((-9, 4))),
    lambda model: TransformedTargetRegressor(model, func=np.arcsinh, inverse_func=np.sinh),
    lambda model: make_pipeline("passthrough", GridSearchCV(model, {}, cv=2)),
]


@settings(max_examples=120)
@given(
    transformers=st.lists(st.sampled_from(TRANSFORMERS), max_size=3),
    regressor=st.sampled_from(REGRESSORS),
    wrap=st.sampled_from(WRAPPERS),
    p=st.sampled_from([1, 2, np.inf]),
    radius=st.sampled_from([1e-3, 0.1, 1]),
    n_rows=st.sampled_from([1, 4]),
    frozen=st.sampled_from([(), ("b",)]),
)
def test_no_point_beats_a_bound_of_a_random_pipeline(
    transformers, regressor, wrap, p, radius, n_rows, frozen
):
    steps = map(clone, [StandardScaler(), *transformers, regressor])
    model, rows = wrap(make_pipeline(*steps)).fit(X, y), X[:n_rows]
    threat = op.Threat.relative(X, p, radius, frozen=frozen)
    if type(read_model(model, rows, threat).form) is BlackBox:
        return
    result = op.audit(model, rows, y[:n_rows], threat)
    lowest, highest = grid_range(model, rows, threat)
    assert result.method in ("affine", "bracket")
    assert (result.interval.lower_bound <= lowest + 1e-10).all()
    assert (highest <= result.interval.upper_bound + 1e-10).all()


@pytest.mark.parametrize("regressor", [Ridge(), KernelRidge(kernel="rbf")])
@given(seed=st.integers(0, 2**16))
@settings(max_examples=10)
def test_units_offsets_and_order_of_columns_change_nothing(regressor, seed):
    rng = np.random.default_rng(seed)
    units = 10.0 ** rng.integers(-9, 9, 3)
    other = ((X + 1e3 * rng.normal(size=3) * X.std()) * units).iloc[:, rng.permutation(3)]
    first, second = (
        op.audit(
            make_pipeline(StandardScaler(), clone(regressor)).fit(table, y),
            *(table, y, op.Threat.relative(table, radius=0.02)),
        )
        for table in (X, other)
    )
    assert first.method == second.method != "search"
    assert second.adversarial_risk == pytest.approx(first.adversarial_risk, rel=1e-4)
    assert second.adversarial_risk_upper == pytest.approx(first.adversarial_risk_upper, rel=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(FunctionTransformer(lambda X: X), Ridge()),
        make_pipeline(op.Linear(lambda X: 2 * X), Ridge()),
        by_name(KernelRidge(kernel="rbf")),
        by_name(MLPRegressor(hidden_layer_sizes=(3,), max_iter=5, random_state=0)),
        by_name(DecisionTreeRegressor(max_depth=2)),
    ],
)
def test_results_pickle(model):
    result = op.audit(clone(model).fit(X, y), X[:3], y[:3], THREAT)
    copy = pickle.loads(pickle.dumps(result))
    assert copy.rows.equals(result.rows)
    assert copy.curve([0.3]).equals(result.curve([0.3]))
