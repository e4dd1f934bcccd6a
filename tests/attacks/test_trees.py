"""The worst case of trees, against every cell within reach as the model itself predicts it."""

import json
import pickle
import sys
from copy import deepcopy
from itertools import product

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from sklearn import ensemble
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)
from sklearn.tree import DecisionTreeRegressor

from overparam import Threat, audit
from overparam.attacks._tree_grid import Grid
from overparam.models import Trees, _tree_readers, read_model

# Training values are whole, so every threshold is within rounding of a multiple of a half.
RNG = np.random.default_rng(0)
X_TRAIN = RNG.integers(-2, 5, (300, 3)).astype(float)
Y_TRAIN = 6 + np.sin(X_TRAIN[:, 0] * X_TRAIN[:, 1]) + np.cos(X_TRAIN[:, 2]) + RNG.random(300)
X = np.vstack([X_TRAIN[:4], RNG.uniform(-2, 4, (4, 3))])
Y = Y_TRAIN[:8]
HALVES = np.arange(-8, 13) / 2
PROBES = (HALVES[:, None] + [-1e-5, 0, 1e-5]).ravel()


def xgb(kind=xgboost.XGBRegressor, **options):
    return kind(**{"n_estimators": 12, "max_depth": 4, "n_jobs": 1} | options)


def lgb(kind=lightgbm.LGBMRegressor, **options):
    quiet = {"n_estimators": 12, "num_leaves": 10, "min_child_samples": 3, "verbose": -1}
    return kind(**quiet | {"n_jobs": 1} | options)


def hgb(kind=ensemble.HistGradientBoostingRegressor, **options):
    return kind(max_iter=8, max_leaf_nodes=10, min_samples_leaf=3, **options)


def forest(kind=ensemble.RandomForestRegressor):
    return kind(6, max_depth=6, random_state=0)


def cells(x, threat, probes=PROBES):
    """Return an allowed point in every cell within reach of a row."""
    scale = np.ones(len(x)) if threat.scale is None else threat.scale
    scale = scale * ~np.isin(np.arange(len(x)), threat.frozen) * threat.radius
    low = np.maximum(x - scale, np.minimum(x, -np.inf if threat.lower is None else threat.lower))
    high = np.minimum(x + scale, np.maximum(x, np.inf if threat.upper is None else threat.upper))
    axes = [
        np.unique(np.r_[probes[(a < probes) & (probes < b)], a, b, own])
        for a, b, own in zip(low, high, x, strict=True)
    ]
    points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(x))
    z = np.nan_to_num(points - x) / np.where(scale > 0, scale, 1)
    is_inside = np.linalg.norm(z, threat.p, axis=1) <= 1 + 1e-12
    return points[is_inside & (np.count_nonzero(z, axis=1) <= (threat.max_features or len(x)))]


def enumerated(predict, X, threat, probes=PROBES):
    points = [cells(x, threat, probes) for x in X]
    values = np.split(predict(np.vstack(points)), np.cumsum(list(map(len, points)))[:-1])
    return np.array([[each.min(axis=0), each.max(axis=0)] for each in values]).swapaxes(0, 1)


def assert_allowed(X_adv, X, threat):
    scale = threat.radius * (np.ones(X.shape[1]) if threat.scale is None else threat.scale)
    change = np.nan_to_num(X_adv - X)
    assert np.array_equal(np.isnan(X_adv), np.isnan(X))
    assert not change[:, list(threat.frozen)].any()
    assert (np.linalg.norm(change / scale, threat.p, axis=1) <= 1 + 1e-9).all()
    assert (np.count_nonzero(change, axis=1) <= (threat.max_features or X.shape[1])).all()
    for sign, bound in ((-1, threat.lower), (1, threat.upper)):
        assert bound is None or not (sign * X_adv > np.maximum(sign * X, sign * bound)).any()


def assert_exact(model, threat, X=X, y=Y, predict=None, probes=PROBES):
    predict = predict or model.predict
    result = audit(model, X, y, threat)
    lowest, highest = enumerated(predict, X, threat, probes)
    assert result.exact
    assert result.adversarial_risk_upper == result.adversarial_risk
    assert result.worst_error == pytest.approx(np.maximum(y - lowest, highest - y), abs=1e-5)
    assert (result.interval.lower_bound <= lowest + 1e-5).all()
    assert (result.interval.upper_bound >= highest - 1e-5).all()
    if y.ndim == 1:
        assert np.abs(predict(result.X_adv) - y) == pytest.approx(result.worst_error)
        assert_allowed(result.X_adv, X, threat)


def random_threat(rng):
    options = {"scale": rng.uniform(0.5, 1.3, 3), "max_features": 2, "frozen": [1]}
    options |= {"lower": -0.77, "upper": 3.2}
    chosen = {name: value for name, value in options.items() if rng.random() < 0.4}
    return Threat(rng.choice([1, 1.5, 2, np.inf]), rng.uniform(0.6, 1.9), **chosen)


MODELS = {
    "tree": DecisionTreeRegressor(random_state=0),
    "forest": forest(),
    "bagging": ensemble.BaggingRegressor(n_estimators=4, max_features=2, random_state=0),
    "boosting": ensemble.GradientBoostingRegressor(n_estimators=15, loss="huber", random_state=0),
    "boosting from zero": ensemble.GradientBoostingRegressor(n_estimators=5, init="zero"),
    "histogram": hgb(),
    "histogram poisson": hgb(loss="poisson", early_stopping=True, n_iter_no_change=1),
    "histogram categories": hgb(categorical_features=[1]),
    "xgboost": xgb(),
    "xgboost base score": xgb(base_score=2.0, tree_method="exact", objective="reg:absoluteerror"),
    "xgboost quantile": xgb(objective="reg:quantileerror", quantile_alpha=0.3),
    "xgboost gamma": xgb(objective="reg:gamma"),
    "xgboost dart": xgb(booster="dart", rate_drop=0.3),
    "xgboost forest": xgb(xgboost.XGBRFRegressor),
    "xgboost missing code": xgb(missing=1),
    "lightgbm": lgb(),
    "lightgbm tweedie": lgb(objective="tweedie"),
    "lightgbm root": lgb(reg_sqrt=True),
    "lightgbm dart": lgb(boosting_type="dart"),
    "lightgbm forest": lgb(boosting_type="rf", subsample=0.6, subsample_freq=1),
    "scaled forest": make_pipeline(StandardScaler(), forest()),
    "scaled xgboost": make_pipeline(SimpleImputer(), MinMaxScaler(), StandardScaler(), xgb()),
    "scaled target": TransformedTargetRegressor(lgb(), transformer=StandardScaler()),
    "logarithm": TransformedTargetRegressor(xgb(), func=np.log1p, inverse_func=np.expm1),
    "logarithm as a transformer": TransformedTargetRegressor(
        lgb(), transformer=FunctionTransformer(np.log, np.exp)
    ),
    "vote": ensemble.VotingRegressor([("a", forest()), ("b", lgb())], weights=[1, 3]),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_worst_case_is_that_of_all_cells(name):
    model = clone(MODELS[name]).fit(X_TRAIN, Y_TRAIN)
    rng = np.random.default_rng(list(MODELS).index(name))
    for threat in (Threat(radius=0.8), random_threat(rng)):
        assert_exact(model, threat)


@pytest.mark.parametrize("seed", range(5))
def test_ensembles_of_noise_which_need_branching(seed):
    rng = np.random.default_rng(seed)
    model = xgb(n_estimators=40, learning_rate=0.9, subsample=0.5, random_state=seed)
    assert_exact(model.fit(X_TRAIN, rng.normal(6, 1, 300)), random_threat(rng))


def test_extra_trees():
    model = ensemble.ExtraTreesRegressor(3, max_depth=4, random_state=0).fit(X_TRAIN, Y_TRAIN)
    cuts = np.concatenate([tree.tree_.threshold for tree in model.estimators_])
    assert_exact(model, Threat(2, 0.7), probes=np.r_[cuts - 1e-5, cuts + 1e-5])


@pytest.mark.parametrize("front", [None, StandardScaler(), MinMaxScaler((-0.3, 0.4))])
@pytest.mark.parametrize("last", [forest(), hgb(), xgb(), lgb()])
def test_a_radius_or_bound_that_ends_on_a_threshold(front, last):
    model = make_pipeline(front, clone(last)).fit(X_TRAIN, Y_TRAIN)
    for threat in (Threat(radius=0.5), Threat(radius=1, lower=-0.5, upper=2.5)):
        assert_exact(model, threat, X_TRAIN[:8])


SINGLES = (X_TRAIN * 0.07 + 3.1).astype(np.float32)
SINGLE_TABLE = pd.DataFrame(SINGLES, columns=list("abc"))


@pytest.mark.parametrize(
    "table",
    [
        SINGLES,
        SINGLE_TABLE,
        SINGLE_TABLE.assign(c=X_TRAIN[:, 2].astype(np.int8)),
        SINGLE_TABLE.assign(c=X_TRAIN[:, 2]),
    ],
    ids=["array", "table", "short integers", "doubles"],
)
@pytest.mark.parametrize("p", [1, np.inf])
def test_a_scaler_rounds_float32_rows_as_it_did_in_training(table, p):
    model = make_pipeline(StandardScaler(), xgb()).fit(table, Y_TRAIN)
    values, rows = np.asarray(table, float), table[:8]
    threat = Threat(p, 1.3, scale=np.ptp(values, axis=0) / 6, frozen=[1])
    result = audit(model, rows, Y, threat)
    assert result.exact
    assert np.array_equal(result.prediction, model.predict(rows))
    assert np.array_equal(np.abs(model.predict(result.X_adv) - Y), result.worst_error)
    assert_allowed(np.asarray(result.X_adv, float), values[:8], threat)

    def predict(points):
        if isinstance(table, np.ndarray):
            return model.predict(points.astype(np.float32))
        kinds = {name: np.result_type(kind, np.float32) for name, kind in table.dtypes.items()}
        return model.predict(pd.DataFrame(points, columns=table.columns).astype(kinds))

    ends = enumerated(
        predict, values[:8], threat, (np.unique(values)[:, None] + [-1e-5, 0]).ravel()
    )
    assert result.worst_error == pytest.approx(np.abs(ends - Y).max(axis=0))


def test_float32_rows_keep_their_predictions_in_a_classifier_and_in_an_unread_pipeline():
    labels, threat = 1 * (np.median(Y_TRAIN) < Y_TRAIN), Threat(radius=1e-3, frozen=[0, 1])
    model = make_pipeline(StandardScaler(), xgb(xgboost.XGBClassifier)).fit(SINGLES, labels)
    result = audit(model, SINGLES[:60], labels[:60], threat)
    assert result.exact
    assert result.risk == np.mean(model.predict(SINGLES[:60]) != labels[:60])
    model = make_pipeline(KNNImputer(), StandardScaler(), xgb()).fit(SINGLES, Y_TRAIN)
    result = audit(model, SINGLES[:8], Y, threat)
    assert np.array_equal(result.prediction, model.predict(SINGLES[:8]))


@pytest.mark.parametrize("last", [forest(), hgb(), xgb(), lgb()])
def test_a_threshold_is_placed_to_the_last_bit(last):
    model = clone(last).fit(np.repeat([[0.1], [0.7]], 20, axis=0), np.repeat([0.0, 1.0], 20))
    below, above = 0.1, 0.7
    while (middle := (below + above) / 2) not in (below, above):
        is_low = model.predict([[middle]]) == model.predict([[0.1]])
        below, above = (middle, above) if is_low else (below, middle)
    for radius in (below, above):
        result = audit(model, [[0.0]], [0.0], Threat(radius=radius))
        assert result.exact
        assert result.worst_error == model.predict([[radius]])


@pytest.mark.parametrize(
    "model",
    [forest(), hgb(), xgb(), lgb(), make_pipeline(SimpleImputer(add_indicator=True), xgb())],
)
def test_missing_cells_stay_missing(model):
    holes = np.random.default_rng(1).random(X_TRAIN.shape) < 0.2
    train = np.where(holes, np.nan, X_TRAIN)
    model = clone(model).fit(train, Y_TRAIN + holes[:, 0])
    # The imputed mean adds thresholds halfway to it.
    probes = np.r_[PROBES, np.nanmean(train, axis=0) - 1e-5, np.nanmean(train, axis=0) + 1e-5]
    assert holes[:8].any()
    assert_exact(model, Threat(2, 1.2), train[:8], probes=probes)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_categories_as_numbers_that_can_move(library):
    if library == "xgboost":
        model = xgb(feature_types=["c", "q", "q"], enable_categorical=True, max_cat_to_onehot=1)
        model.fit(X_TRAIN + 2, Y_TRAIN)
    else:
        model = lgb(min_data_per_group=3).fit(X_TRAIN + 2, Y_TRAIN, categorical_feature=[0])
    assert_exact(
        model, Threat(radius=1.3), X + np.array([1.5, 2, 2]), probes=np.r_[PROBES, PROBES + 2]
    )


def encoded(encoder, last, **options):
    steps = [("kind", encoder, ["kind"]), ("numbers", StandardScaler(), ["a", "b"])]
    return make_pipeline(ColumnTransformer(steps, **options), last)


@pytest.mark.parametrize(
    "model",
    [
        hgb(),
        xgb(enable_categorical=True),
        lgb(min_data_per_group=3),
        encoded(OneHotEncoder(), forest()),
        encoded(OneHotEncoder(), xgb(), sparse_threshold=1),
        encoded(OrdinalEncoder(), hgb(categorical_features=[0])),
    ],
)
def test_a_table_with_named_categories(model):
    names = np.array(["ash", "elm", "fir", None, "oak", "yew", "birch"])
    kinds = pd.Categorical(names[X_TRAIN[:, 2].astype(int)])
    table = pd.DataFrame({"a": X_TRAIN[:, 0], "kind": kinds, "b": X_TRAIN[:, 1]})
    model, threat = clone(model).fit(table, Y_TRAIN), Threat(radius=0.8)
    # The audited rows number their categories differently.
    rows = table[:12].assign(kind=kinds[:12].reorder_categories(kinds.categories[::-1]))
    result = audit(model, rows, Y_TRAIN[:12], threat)
    assert result.exact
    for row, worst in enumerate(result.worst_error):
        points = cells(X_TRAIN[row, :2], threat, np.r_[PROBES, X_TRAIN[:, :2].mean(axis=0)])
        tried = rows.iloc[[row] * len(points)].assign(a=points[:, 0], b=points[:, 1])
        assert worst == pytest.approx(np.abs(model.predict(tried) - Y_TRAIN[row]).max())


@pytest.mark.parametrize("change", ["hidden", "reordered", "refused"])
def test_other_internals_of_histogram_boosting_lose_only_the_proof(change, monkeypatch):
    kinds = pd.Categorical(X_TRAIN[:, 2].astype(int))
    table, threat = pd.DataFrame({"a": X_TRAIN[:, 0], "kind": kinds}), Threat(radius=0.8)
    model = hgb().fit(table, Y_TRAIN)
    exact = audit(model, table[:8], Y, threat)

    def changed_copy(step):
        step = deepcopy(step)
        if change == "hidden":
            vars(step).update({k: None for k, v in vars(step).items() if hasattr(v, "transform")})
        elif change == "reordered":
            encoder = _tree_readers._inner_encoder(step)
            encoder.categories_ = [each[::-1] for each in encoder.categories_]
        else:
            step.n_features_in_ = "unknown"
        return step

    monkeypatch.setattr(_tree_readers, "deepcopy", changed_copy)
    result = audit(model, table[:8], Y, threat)
    assert exact.exact
    assert result.adversarial_risk_upper == np.inf
    assert result.risk <= result.adversarial_risk <= exact.adversarial_risk


def test_xgboost_with_names_beyond_ascii():
    kinds = pd.Categorical(np.array(["Åre", "Bø", "Öst"])[X_TRAIN[:, 2].astype(int) % 3])
    table = pd.DataFrame({"a": X_TRAIN[:, 0], "kind": kinds})
    model = xgb(enable_categorical=True).fit(table, Y_TRAIN)
    assert audit(model, table[:8], Y, Threat(radius=0.8)).exact


def test_zeros_that_a_sparse_matrix_leaves_out_are_missing_for_xgboost():
    model, threat = xgb().fit(sparse.csr_array(X_TRAIN), Y_TRAIN), Threat(radius=1.2, frozen=[0])
    result = audit(model, rows := sparse.csr_array(X_TRAIN[:8]), Y, threat)
    ends = enumerated(lambda X: model.predict(sparse.csr_array(X)), X_TRAIN[:8], threat)
    assert result.exact
    assert np.array_equal(result.prediction, model.predict(rows))
    assert result.worst_error == pytest.approx(np.abs(ends - Y).max(axis=0))


def test_early_stopping_and_bare_boosters():
    noise, threat = np.random.default_rng(0).normal(size=300), Threat(radius=0.8)
    data = X_TRAIN[100:], (Y_TRAIN + noise)[100:]
    held_out = [(X_TRAIN[:100], Y_TRAIN[:100])]
    model = xgb(n_estimators=60, early_stopping_rounds=5).fit(*data, eval_set=held_out, verbose=0)
    booster = model.get_booster()
    assert model.best_iteration + 1 < booster.num_boosted_rounds()
    assert_exact(model, threat)
    assert_exact(booster, threat, predict=lambda X: booster.predict(xgboost.DMatrix(X)))
    stop = [lightgbm.early_stopping(3, verbose=False)]
    train, valid = lightgbm.Dataset(*data), [lightgbm.Dataset(*held_out[0])]
    options = {"verbose": -1, "learning_rate": 0.5, "objective": "l2", "num_threads": 1}
    booster = lightgbm.train(options, train, 60, valid, callbacks=stop, keep_training_booster=True)
    assert booster.best_iteration < booster.num_trees()
    assert_exact(booster, threat)


@pytest.mark.parametrize(
    "model", [forest(), xgb(), xgb(multi_strategy="multi_output_tree"), MultiOutputRegressor(lgb())]
)
def test_several_targets(model):
    targets = np.column_stack([Y_TRAIN, Y_TRAIN[::-1] * X_TRAIN[:, 0] / 9])
    assert_exact(clone(model).fit(X_TRAIN, targets), Threat(1, 1.3), y=targets[:8])


@pytest.mark.parametrize(
    "threat", [Threat(1, 2), Threat(radius=1), Threat(radius=2, max_features=1)]
)
@pytest.mark.parametrize("model", [xgb(), make_pipeline(StandardScaler(), forest())])
def test_markers_stay_whole(model, threat):
    markers, threat = X_TRAIN % 3, threat.within(0, 2)
    model = clone(model).fit(markers, Y_TRAIN)
    assert_exact(model, threat, markers[:8], probes=np.arange(3.0))


@pytest.mark.parametrize(
    "model",
    [
        lgb(linear_tree=True),
        lgb(zero_as_missing=True),
        xgboost.XGBRegressor(booster="gblinear", n_estimators=3, n_jobs=1),
        ensemble.GradientBoostingRegressor(n_estimators=3, init=forest()),
        ensemble.AdaBoostRegressor(n_estimators=5, random_state=0),
    ],
)
def test_what_cannot_be_read_is_searched_and_not_proven(model):
    model, threat = clone(model).fit(X_TRAIN, Y_TRAIN), Threat(radius=0.8)
    result = audit(model, X, Y, threat)
    lowest, highest = enumerated(model.predict, X, threat)
    assert result.adversarial_risk_upper == np.inf
    assert np.mean(result.interval.highest - result.interval.lowest) > 0.8 * np.mean(
        highest - lowest
    )


def test_without_treelite_the_line_that_installs_it_is_given(monkeypatch):
    monkeypatch.setitem(sys.modules, "treelite", None)
    assert audit(forest().fit(X_TRAIN, Y_TRAIN), X, Y, Threat(radius=0.8)).exact
    with pytest.warns(UserWarning, match="pip install treelite"):
        result = audit(xgb().fit(X_TRAIN, Y_TRAIN), X, Y, Threat(radius=0.8))
    assert result.adversarial_risk_upper == np.inf


def test_one_direction_is_solved_exactly():
    model, direction = xgb().fit(X_TRAIN, Y_TRAIN), np.array([1.0, -0.7, 0.37])
    result = audit(model, X[4:], Y[4:], Threat(radius=1.4, basis=direction[:, None]))
    assert result.exact
    for x, y, worst in zip(X[4:], Y[4:], result.worst_error, strict=True):
        steps = np.clip((PROBES[:, None] - x) / direction, -1.4, 1.4).reshape(-1, 1)
        assert worst == pytest.approx(np.abs(model.predict(x + steps * direction) - y).max())


@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
def test_an_identity_basis_agrees_with_the_plain_ball(p):
    model = xgb().fit(X_TRAIN, Y_TRAIN)
    plain, linked = (audit(model, X[4:], Y[4:], Threat(p, 1.2, basis=b)) for b in (None, np.eye(3)))
    assert linked.exact
    assert linked.worst_error == pytest.approx(plain.worst_error)


BASIS = np.array([[1.0, 0.3], [0.8, -0.9], [-0.4, 0.6]])


@pytest.mark.parametrize(
    ("front", "threat"),
    [
        (None, Threat(2, 1.1, basis=BASIS)),
        (None, Threat(2, 1.1, basis=BASIS, lower=-1, upper=3.3)),
        (None, Threat(radius=1.1, basis=BASIS, max_features=1)),
        (StandardScaler(), Threat(2, 0.7, basis=BASIS) + Threat(radius=0.2)),
        (None, Threat(1, 0.7) + Threat(2, 0.5)),
        (PCA(), Threat(radius=0.6)),
    ],
)
@pytest.mark.parametrize("is_large", [False, True])
def test_inputs_that_move_together_are_bracketed(front, threat, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(Grid, "solve_work", np.inf)
    model = make_pipeline(front, lgb()).fit(X_TRAIN, Y_TRAIN)
    rows = X.clip(-1, 3.3)
    result, rng = audit(model, rows, Y, threat, budget=0.3), np.random.default_rng(0)
    free = threat.unbounded
    changes = sum(
        part.attack(rng.normal(size=(3000, 3))) * rng.random((3000, 1)) ** 0.2
        for part in free.parts
    )
    for x, y, row in zip(rows, Y, range(8), strict=True):
        points = x + changes
        points = points[((points >= -1) & (points <= 3.3)).all(axis=1) | (not threat.is_bounded)]
        values = model.predict(points)
        assert result.interval.lower_bound[row] <= values.min() + 1e-9
        assert result.interval.upper_bound[row] >= values.max() - 1e-9
        assert result.worst_error[row] >= (0.8 if is_large else 0.9) * np.abs(values - y).max()
    directions = rng.normal(size=(500, 3))
    assert ((result.X_adv - rows) @ directions.T <= free.max_shift(directions) + 1e-9).all()
    assert result.adversarial_risk_upper <= (2 if is_large else 1.3) * result.adversarial_risk


def test_a_gap_takes_no_part_in_a_direction():
    model = xgb().fit(np.where(X_TRAIN == 2, np.nan, X_TRAIN), Y_TRAIN)
    rows, steps = np.where(np.eye(4, 3), np.nan, X[4:]), np.linspace(-1, 1, 2001)[:, None]
    interval = audit(model, rows, Y[4:], Threat(radius=1, basis=BASIS[:, :1])).interval
    values = np.array([model.predict(x + steps * BASIS[:, 0]) for x in rows])
    assert (-np.inf < interval.lower_bound).all()
    assert (interval.lower_bound <= values.min(axis=1) + 1e-5).all()
    assert (interval.upper_bound >= values.max(axis=1) - 1e-5).all()


def test_a_small_budget_gives_a_bracket_that_more_work_closes():
    noise = np.random.default_rng(0).normal(6, 1, 300)
    model, threat = xgb(n_estimators=40, learning_rate=0.9).fit(X_TRAIN, noise), Threat(2, 1.9)
    lowest, highest = enumerated(model.predict, X, threat)
    results = [audit(model, X, Y, threat, budget=budget) for budget in (0, 0.003, 0.03, 3)]
    for result in results:
        assert (result.interval.lower_bound <= lowest + 1e-5).all()
        assert (result.interval.upper_bound >= highest - 1e-5).all()
        assert_allowed(result.X_adv, X, threat)
    assert [result.exact for result in results] == [False, False, False, True]
    assert np.all(np.diff([result.adversarial_risk_upper for result in results]) <= 0)
    assert results[0].adversarial_risk_upper < np.inf


@pytest.mark.parametrize("seed", range(4))
def test_prices_bound_a_programme_that_is_too_large(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    model = [xgb(n_estimators=30, learning_rate=0.9), forest()][seed % 2]
    model, threat = model.fit(X_TRAIN, rng.normal(6, 1, 300)), random_threat(rng)
    lowest, highest = enumerated(model.predict, X, threat)
    by_tree = audit(model, X, Y, threat, budget=0).interval
    monkeypatch.setattr(Grid, "solve_work", np.inf)
    result = audit(model, X, Y, threat, budget=0.3)
    priced = result.interval
    assert_allowed(result.X_adv, X, threat)
    assert (priced.lower_bound <= lowest + 1e-5).all()
    assert (priced.upper_bound >= highest - 1e-5).all()
    excess = [np.sum(i.upper_bound - highest + lowest - i.lower_bound) for i in (priced, by_tree)]
    assert excess[0] < excess[1] / 5
    assert np.sum(priced.highest - priced.lowest) > 0.9 * np.sum(highest - lowest)


def test_results_do_not_depend_on_the_cores_and_progress_is_told():
    model, calls = xgb().fit(X_TRAIN, Y_TRAIN), []
    data = model, X_TRAIN[:70], Y_TRAIN[:70], Threat(2, 1.2)
    one = audit(*data, budget=0.03, n_jobs=1, progress=lambda *call: calls.append(call))
    two = pickle.loads(pickle.dumps(audit(*data, budget=0.03, n_jobs=2)))
    assert np.array_equal(one.X_adv, two.X_adv)
    assert one.adversarial_risk_upper == two.adversarial_risk_upper
    assert calls == [(1, 2), (2, 2)]


def test_a_raised_budget_divides_even_a_few_rows_into_pieces():
    model, calls = xgb().fit(X_TRAIN, Y_TRAIN), []
    audit(
        model, X, Y, Threat(radius=0.3), budget=256, n_jobs=1, progress=lambda *c: calls.append(c)
    )
    assert calls == [(1, 2), (2, 2)]


@pytest.mark.parametrize(
    ("model", "n_classes"),
    list(
        product(
            [
                forest(ensemble.RandomForestClassifier),
                ensemble.BaggingClassifier(n_estimators=5, max_features=2, random_state=0),
                ensemble.GradientBoostingClassifier(n_estimators=6, random_state=0),
                hgb(ensemble.HistGradientBoostingClassifier),
                make_pipeline(StandardScaler(), xgb(xgboost.XGBClassifier)),
                lgb(lightgbm.LGBMClassifier),
            ],
            [2, 3],
        )
    ),
)
def test_a_classifier_is_wrong_on_the_rows_that_have_a_wrong_cell(model, n_classes):
    labels = pd.qcut(Y_TRAIN, n_classes, labels=False)
    model, threat = clone(model).fit(X_TRAIN, labels), Threat(2, 0.8)
    rows = X_TRAIN[:24] + 0.1
    result = audit(model, rows, labels[:24], threat)
    is_wrong = []
    for x, label in zip(rows, labels, strict=False):
        shares = model.predict_proba(cells(x, threat))
        is_wrong.append((np.delete(shares, label, 1).max(axis=1) >= shares[:, label]).any())
    assert result.exact
    assert result.risk < result.adversarial_risk == pytest.approx(np.mean(is_wrong))


def test_trees_go_to_json_and_back():
    model = xgb(missing=1, objective="count:poisson").fit(X_TRAIN, np.c_[Y_TRAIN, Y_TRAIN[::-1]])
    trees = read_model(model, X).core[1]
    saved = json.loads(json.dumps(trees.to_dict(), allow_nan=False))
    rows = np.where(np.eye(8, 3), np.nan, X)
    assert np.array_equal(Trees.from_dict(saved).predict(rows), trees.predict(rows))
    assert trees.predict(rows) == pytest.approx(model.predict(rows), rel=1e-5)
    for damage in (
        {"children": [0] * len(saved["children"])},
        {"children": [-1] * len(saved["children"])},
        {"values": saved["values"][1:]},
        {"n_inputs": 1},
        {"roots": [10**6]},
        {"link": "exec"},
        {"base": None},
    ):
        with pytest.raises(ValueError, match="damaged"):
            Trees.from_dict(saved | damage)
