"""Sources and estimators that users bring: their own data and predictions decide every figure."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import TransformedTargetRegressor
from sklearn.feature_selection import RFECV, SelectKBest, f_regression
from sklearn.linear_model import Lasso, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

import overparam as op

rng = np.random.default_rng(0)
X = rng.normal(size=(150, 6))
Y = 5 * X[:, 0] + 0.1 * rng.normal(size=150)


def run(source, sizes=(6,), **options):
    return op.sweep(source, n_features=sizes, **{"repeats": 2, "n_jobs": 1} | options)


class Halved(op.MinNormRegressor):
    def predict(self, X):
        return super().predict(X) / 2


@pytest.mark.parametrize(
    "estimator",
    [
        RFECV(Ridge(), cv=2),
        Halved(),
        make_pipeline(SelectKBest(f_regression, k=2), StandardScaler(), Lasso(0.1)),
        TransformedTargetRegressor(Ridge(), transformer=StandardScaler()),
        SVR(),
        DecisionTreeRegressor(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_risks_are_those_of_predict_and_no_attack_passes_the_bound(estimator):
    source, threat = op.Columns(X, Y, test_size=0.1), op.Threat(radius=0.1)
    curve = run(source, estimator=estimator, threats=threat, repeats=1)
    kept, (row,) = op.rebuild(curve, source, estimator=estimator), curve.table.itertuples()
    corners = 0.1 * np.where(np.arange(64)[:, None] >> np.arange(6) & 1, 1, -1)
    moved = kept.model.predict((kept.X_test + corners[:, None]).reshape(-1, 6)).reshape(64, -1)
    worst = np.mean(np.abs(moved - kept.y_test).max(axis=0) ** 2)
    assert row.risk == pytest.approx(np.mean((kept.model.predict(kept.X_test) - kept.y_test) ** 2))
    assert 0.95 * worst < row.adversarial_risk
    assert worst <= row.adversarial_risk_upper * (1 + 1e-9)


def test_feature_elimination_leaves_only_the_noise():
    table = run(op.Columns(X, Y), estimator=RFECV(Ridge())).table
    assert 0.005 < table["risk"].mean() < 0.02


def test_a_probed_model_is_at_least_until_it_is_declared_linear():
    step = FunctionTransformer(lambda X: 2 * X)
    probed, declared = (
        run(op.Columns(X, Y), estimator=make_pipeline(first, Ridge()))
        for first in (step, op.Linear(step))
    )
    assert np.isinf(probed.table["adversarial_risk_upper"]).all()
    assert not probed.findings().attacks[0].exact
    assert "worst-case RMSE at least" in str(probed.findings())
    labels = probed.plot().get_legend_handles_labels()[1]
    assert "The worst case is at least the attack found" in labels
    assert not any(label.startswith("Worst case") for label in labels)

    assert declared.findings().attacks[0].exact
    assert_allclose(declared.table["adversarial_risk_upper"], probed.table["adversarial_risk"])


def test_a_nonlinear_fit_to_gaussian_data_is_scored_on_fresh_rows():
    source = op.Isotropic(signal=0, noise=2)
    table = run(source, [2], n_samples=200, estimator=DecisionTreeRegressor()).table
    # An interpolating tree repeats the noise of a neighbour, which doubles the risk.
    assert_allclose(table[["risk", "baseline_risk"]].mean(), [8, 4], rtol=0.2)
    assert table["adversarial_risk_upper"].equals(table["adversarial_risk"])


def loud(self, n_samples, n_features, seed=None):
    """A target of variance 10,000, whatever the parent's is."""
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(n_samples, n_features))
    return inputs, 100 * inputs[:, 0]


PARENTS = {
    op.Source: (),
    op.Isotropic: (),
    op.Equicorrelated: (),
    op.Latent: (),
    op.PowerLaw: (),
    op.Gaussian: (np.ones(6), np.ones(6)),
    op.Columns: (X, Y),
    op.RandomFeatures: (X, Y),
    op.Forests: (X, Y),
}


@pytest.mark.parametrize("parent", PARENTS, ids=lambda parent: parent.__name__)
def test_a_subclass_is_swept_on_its_own_sample(parent):
    source = type("Loud", (parent,), {"sample": loud})(*PARENTS[parent])
    curve = run(source, [2, 6], n_samples=60, threats=op.Threat(radius=0.1))
    assert curve.theory is None
    assert_allclose(curve.table["baseline_risk"].mean(), 1e4, rtol=0.4)
    if parent is op.Forests:
        assert curve.findings().unit == "leaves"
        assert curve.table["trees"].eq(1).all()
    else:
        assert_allclose(curve.table[["risk", "adversarial_risk"]], [[0, 100]] * 4, atol=1e-6)


@pytest.mark.parametrize(
    "call",
    [
        lambda source: op.theory.predict(source, 10, 20, op.Threat()),
        lambda source: op.best_frontier(source, op.Threat(), n_features=5),
        lambda source: source.spectrum(5),
        lambda source: source.shifted(2.0),
        lambda source: op.Isotropic().shifted(source),
    ],
)
def test_a_subclass_inherits_no_theory(call):
    with pytest.raises(ValueError, match="overrides sample"):
        call(type("Loud", (op.Isotropic,), {"sample": loud})())


def test_a_subclass_that_builds_on_a_table_keeps_twins_apart():
    class Doubled(op.Columns):
        def sample(self, n_samples, n_features, seed=0):
            inputs, targets = super().sample(n_samples, n_features, seed)
            return inputs, 2 * targets

    rng, rows = np.random.default_rng(1), np.arange(60) % 30
    source = Doubled(rng.normal(size=(30, 200))[rows], (y := rng.normal(size=30))[rows])
    table = run(source, [200], repeats=10).table
    assert table["risk"].mean() > 3 * y.var()


class Signs(op.Source):
    def __init__(self, noise=0.1):
        self.noise = noise

    def sample(self, n_samples, n_features, seed):
        rng = np.random.default_rng(seed)
        inputs = rng.choice([-1.0, 1.0], (n_samples, n_features))
        return inputs, inputs[:, 0] + rng.normal(0, self.noise, n_samples)


def test_a_new_source_resumes_only_on_the_same_data(tmp_path):
    first = run(Signs(), [1, 50], n_samples=20, checkpoint=tmp_path)
    more = run(Signs(), [1, 50], n_samples=20, checkpoint=tmp_path, repeats=3)
    assert_allclose(more.table.query("repeat < 2")["risk"], first.table["risk"])
    assert first.findings().best.risk == pytest.approx(0.011, rel=0.2)
    with pytest.raises(ValueError, match="other settings or data"):
        run(Signs(0.2), [1, 50], n_samples=20, checkpoint=tmp_path)


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (lambda n, m: np.ones((n, m)), "return the pair"),
        (lambda n, m: (X, Y), r"shape \(150, 6\); return \(1020, 6\)"),
        (lambda n, m: (np.ones((n, m)), np.full(n, np.nan)), "y contains NaN"),
        (lambda n, m: (np.ones((n, m)), np.ones(n)), "target is constant"),
    ],
)
def test_a_faulty_sample_is_named(sample, message):
    source = type("Faulty", (op.Source,), {"sample": lambda _, n, m, seed: sample(n, m)})()
    with pytest.raises(ValueError, match=message):
        run(source, n_samples=20)


def test_sources_and_results_pickle():
    source = op.RandomFeatures(X, Y, standardize=True)
    curve = run(source)
    kept = op.rebuild(curve, source)
    copies = pickle.loads(pickle.dumps([source, curve, curve.findings(), kept]))
    assert run(copies[0]).table.equals(copies[1].table)
    assert copies[2] == curve.findings()
    assert_allclose(copies[3].model.predict(X), kept.model.predict(X))


@pytest.mark.parametrize("estimator", [None, Ridge()])
@pytest.mark.parametrize(("factor", "is_kept"), [(1 + 1e-8, True), (100, False)])
def test_pieces_of_the_first_release_count_only_if_they_are_right(
    tmp_path, estimator, factor, is_kept
):
    call = {"source": op.Columns(X, Y), "sizes": [2, 6], "estimator": estimator}
    fresh = run(**call, checkpoint=tmp_path).table
    for path in tmp_path.rglob("piece-*"):
        rows = json.loads(path.read_text())
        for (row,) in rows:
            del row["baseline_risk"], row["baseline_dof"]
            row["risk"] *= factor
        path.write_text(json.dumps(rows))
    resumed = run(**call, checkpoint=tmp_path).table
    assert_allclose(resumed["risk"], fresh["risk"] * (factor if is_kept else 1), rtol=1e-12)
    assert_allclose(resumed["baseline_risk"], fresh["baseline_risk"])
