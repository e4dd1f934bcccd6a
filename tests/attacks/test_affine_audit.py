import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.signal import savgol_filter
from sklearn import cluster, compose, decomposition, ensemble, linear_model, preprocessing
from sklearn.base import clone
from sklearn.cross_decomposition import PLSRegression
from sklearn.dummy import DummyRegressor
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import RFE, RFECV, SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, HalvingGridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVR

from overparam import Linear, Threat, audit

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(30, 6)) * [1, 10, 0.1, 3, 1, 5] + 4, columns=list("abcdef"))
Y = pd.DataFrame(
    X.to_numpy() @ rng.normal(size=(6, 2)) + rng.normal(size=(30, 2)), columns=["u", "v"]
)
y = Y["u"]
THREAT = Threat.relative(X, radius=0.05)


def worst_over_corners(predict, X, y, threat):
    steps = threat.radius * threat.scale * list(itertools.product([-1, 1], repeat=X.shape[1]))
    return np.max([np.abs(predict(X + step) - np.asarray(y)) for step in steps], axis=0)


READABLE = [
    make_pipeline(StandardScaler(copy=False), Ridge()),
    make_pipeline(preprocessing.MinMaxScaler(), "passthrough", linear_model.Lasso(0.1)),
    make_pipeline(preprocessing.RobustScaler(), preprocessing.MaxAbsScaler(), SVR(kernel="linear")),
    make_pipeline(SimpleImputer(), decomposition.PCA(3, whiten=True), KernelRidge()),
    make_pipeline(SelectKBest(f_regression, k=3), decomposition.TruncatedSVD(2), Ridge()),
    make_pipeline(make_union(decomposition.PCA(2), StandardScaler()), Ridge()),
    make_pipeline(
        compose.ColumnTransformer(
            [("x", StandardScaler(), ["e", "a"]), ("y", decomposition.PCA(1), slice("b", "c"))],
            remainder="passthrough",
            transformer_weights={"x": 3},
        ),
        Ridge(),
    ),
    GridSearchCV(make_pipeline(StandardScaler(), Ridge()), {"ridge__alpha": [1, 9]}, cv=2),
    compose.TransformedTargetRegressor(Ridge(), transformer=StandardScaler()),
    ensemble.VotingRegressor([("x", Ridge(9)), ("y", LinearRegression())]),
    PLSRegression(2),
    DummyRegressor(),
]


def derivative(X):
    return savgol_filter(np.asarray(X), 5, 2, deriv=1)


class Tuned(Ridge):
    def fit(self, X, y):
        return super().fit(X, 2 * y)


BY_NAME = make_pipeline(
    compose.make_column_transformer((StandardScaler(), ["e", "a"]), ("passthrough", ["b"])), Ridge()
)
READABLE += [
    make_pipeline(decomposition.FactorAnalysis(2), Ridge()),
    make_pipeline(StandardScaler(), decomposition.FastICA(2, random_state=0, tol=1), Ridge()),
    make_pipeline(cluster.FeatureAgglomeration(3), Nystroem("linear", n_components=3), Ridge()),
    RFE(Ridge(), n_features_to_select=3),
    RFECV(make_pipeline(StandardScaler(), Ridge()), cv=2, importance_getter=lambda m: m[-1].coef_),
    HalvingGridSearchCV(Ridge(), {"alpha": [1, 9]}, cv=2),
    compose.TransformedTargetRegressor(Ridge(), transformer=preprocessing.MinMaxScaler()),
    ensemble.VotingRegressor([("x", Ridge(9)), ("y", "drop"), ("z", BY_NAME)], weights=[1, 5, 3]),
    ensemble.StackingRegressor([("x", Ridge(9)), ("y", BY_NAME)], cv=2, passthrough=True),
    ensemble.BaggingRegressor(Ridge(), 4, max_features=4, bootstrap_features=True, random_state=0),
    linear_model.RANSACRegressor(random_state=0),
    Tuned(),
    make_pipeline(Linear(derivative), PLSRegression(2)),
    make_pipeline(StandardScaler(), Linear(FunctionTransformer(derivative)), Linear(Ridge())),
    Linear(make_pipeline(FunctionTransformer(derivative), Ridge())),
]
PROBED = [make_pipeline(FunctionTransformer(derivative), PLSRegression(2))]


@pytest.mark.parametrize(
    ("model", "method"), [(m, "affine") for m in READABLE] + [(m, "probed") for m in PROBED]
)
def test_affine_models_match_brute_force(model, method):
    model, given = clone(model).fit(X.copy(), y), X.copy()
    result = audit(model, given, y, THREAT)
    assert (result.method, result.exact) == (method, method == "affine")
    assert given.equals(X)
    assert result.worst_error == pytest.approx(worst_over_corners(model.predict, X, y, THREAT))
    assert (np.abs(result.X_adv - X) <= 0.05 * THREAT.scale * (1 + 1e-9)).all(axis=None)
    attained = np.mean((model.predict(result.X_adv) - y) ** 2)
    assert result.adversarial_risk == pytest.approx(attained, rel=1e-13)


@pytest.mark.parametrize(("target", "worst"), [(1.0, 1.3), (0.0, 0.3)])
def test_small_case(target, worst):
    result = audit(lambda X: X @ [1.0, -2.0], [[0, 0]], [target], Threat(radius=0.1))
    assert result.worst_error == pytest.approx([worst])
    assert "probing" in repr(result)
    assert result.drivers["share"].tolist() == pytest.approx([2 / 3, 1 / 3])


def test_pls_is_trusted_for_its_predictions_not_its_intercept():
    x, target = [[10.0], [20.0], [30.0]], [1.0, 2.0, 3.0]
    result = audit(PLSRegression(1).fit(x, target), x, target, Threat(radius=1))
    assert result.worst_error == pytest.approx([0.1] * 3)


def test_each_target_gets_its_own_worst_case():
    model = Ridge().fit(X, Y)
    result = audit(model, X, Y, THREAT)
    assert result.X_adv.shape == (2, *X.shape)
    worst = worst_over_corners(model.predict, X, Y, THREAT)
    assert result.targets["adversarial_risk"].tolist() == pytest.approx(np.mean(worst**2, axis=0))
    errors = np.abs(model.predict(result.attacked("v"))[:, 1] - Y["v"])
    assert result.rows.query("target == 'v'")["worst_error"].tolist() == pytest.approx(errors)


def test_text_columns_stay_and_columns_are_matched_by_name():
    table = X.assign(site=["north", "south"] * 15, flag=X["a"] > 4).set_axis(range(100, 130))
    columns = compose.make_column_transformer(
        (OneHotEncoder(), ["site", "flag"]), (StandardScaler(), list(X))
    )
    model = make_pipeline(columns, Ridge()).fit(table, y)
    result = audit(model, table.iloc[:, ::-1], y, THREAT)
    worst = worst_over_corners(
        lambda X: model.predict(X.assign(site=table["site"].array, flag=table["flag"].array)),
        *(X, y, THREAT),
    )
    assert result.method == "affine"
    assert result.worst_error == pytest.approx(worst)
    assert result.X_adv["site"].equals(table["site"])
    assert result.rows.index.equals(table.index)


def test_curve_and_break_even_radius_agree_with_fresh_audits():
    model = Ridge().fit(X, y)
    result = audit(model, X, y, THREAT.with_radius(0))
    radius = result.break_even_radius
    assert audit(model, X, y, THREAT.with_radius(radius)).adversarial_risk == pytest.approx(
        np.var(y)
    )
    curve = result.curve([radius, 0])
    assert curve["adversarial_risk"].tolist() == pytest.approx([np.var(y), result.risk])
    assert audit(model, X, -y, THREAT).break_even_radius == 0


def test_wide_pipeline_needs_no_square_array():
    wide = rng.normal(size=(8, 20_000))
    model = make_pipeline(StandardScaler(), decomposition.PCA(3), Ridge()).fit(wide, y[:8])
    tracemalloc.start()
    audit(model, wide, y[:8], Threat())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * wide.nbytes


def test_sparse_and_single_precision_inputs():
    values = X.to_numpy(np.float32)
    model = Ridge().fit(values, y)
    dense = audit(model, values, y, THREAT)
    assert dense.method == "affine"
    assert audit(model, sparse.csr_array(values), y, THREAT).worst_error == pytest.approx(
        dense.worst_error
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": Ridge()}, "not fitted"),
        ({"model": "ridge"}, "cannot predict"),
        ({"model": linear_model.LogisticRegression()}, "classifier"),
        ({"model": lambda X: np.ones(3)}, "3 predictions for 30 rows"),
        ({"model": lambda X: X["a"] * np.nan}, "prediction contains NaN"),
        ({"X": X.mask(X > 9)}, "X contains NaN"),
        ({"X": X.astype(str)}, "no column of numbers"),
        ({"y": y[:5]}, "30 rows but y has 5"),
        ({"y": Y}, "1 target.* y has 2"),
        ({"threat": 0.1}, "not a Threat"),
        ({"threat": Threat(scale=[1, 2])}, "covers 2 features"),
    ],
)
def test_bad_input_is_explained(changes, message):
    arguments = {"model": Ridge().fit(X, y), "X": X, "y": y, "threat": THREAT}
    with pytest.raises(ValueError, match=message):
        audit(**arguments | changes)


def test_figures_keep_names_as_text():
    table = X.rename(columns={"b": r"$\bad{ in $"})
    result = audit(Ridge().fit(table, y), table, y, Threat.relative(table))
    for draw in (result.plot, result.plot_drivers, result.plot_intervals):
        draw().figure.canvas.draw()
    assert len(result.plot_drivers(top=2).patches) == 2


def test_frozen_codes_and_flags_keep_their_type():
    def model(X):
        by_code = np.array([1.0, 5.0, 9.0])[X["code"]] + (X["code"].astype(str) == "1")
        return 2 * X["a"] + by_code + 3 * ~X["flag"]

    table = X.assign(code=np.arange(30) % 3, flag=X["a"] > 4).iloc[:, ::-1]
    result = audit(model, table, y, Threat(radius=0.1, frozen=["code", "flag"]))
    assert result.worst_error == pytest.approx(np.abs(model(table) - y) + 0.2)
    assert result.X_adv.dtypes.equals(table.dtypes)


@pytest.mark.parametrize("targets", [y, Y])
@pytest.mark.parametrize(
    ("regressor", "method"), [(Ridge(), "affine"), (KernelRidge(kernel="poly"), "search")]
)
def test_missing_cells_stay_missing(regressor, method, targets):
    table = X.mask(np.random.default_rng(1).random(X.shape) < 0.2)
    model = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler(), clone(regressor))
    result = audit(model.fit(table, targets), table, targets, THREAT)
    worst = worst_over_corners(model.predict, table, targets, THREAT)
    assert result.method == method
    assert result.worst_error == pytest.approx(worst, rel=1e-3)
    assert (np.isnan(result.X_adv) == table.isna().to_numpy()).all(axis=None)
    assert not result.contributions[:, table.isna()].any()
    again = audit(model, table, targets, THREAT.with_radius(0.1)).adversarial_risk
    assert result.curve([0.1])["adversarial_risk"][0] == pytest.approx(again)
