import io
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from overparam import Threat, TunedTrees, TunedTreesClassifier, audit, ensembles
from overparam.models import Trees

RNG = np.random.default_rng(0)
X = RNG.normal(size=(240, 3))
Y = np.sin(3 * X[:, 0]) * X[:, 1] + 0.3 * X[:, 0] + 0.05 * RNG.normal(size=240)


@pytest.fixture(autouse=True)
def _few_trees(monkeypatch):
    monkeypatch.setattr(ensembles, "_N_TREES", 20)
    monkeypatch.setattr(ensembles, "_TUNING_TREES", 5)
    monkeypatch.setattr(ensembles, "_SCORED_FOLDS", 1)
    monkeypatch.setattr(ensembles, "_TUNING_BUDGET", 0.02)


@pytest.mark.parametrize("family", ["boosting", "forest"])
def test_a_larger_threat_gets_shallower_trees(family):
    sharp, blunt = (TunedTrees(family, Threat(radius=r)).fit(X, Y) for r in (0.001, 0.7))
    assert blunt.setting_ < sharp.setting_
    assert blunt.setting_ == blunt.settings_[blunt.cv_adversarial_risk_.argmin()]
    rows = RNG.normal(size=(30, 3))
    truth = np.sin(3 * rows[:, 0]) * rows[:, 1] + 0.3 * rows[:, 0]
    results = [audit(model, rows, truth, Threat(radius=0.7)) for model in (sharp, blunt)]
    assert results[1].exact
    assert results[1].adversarial_risk < results[0].adversarial_risk


@pytest.mark.parametrize("family", ["boosting", "forest"])
def test_units_change_nothing_and_the_trees_go_to_json(family):
    units, offsets = np.array([2.0**-40, 1, 2.0**30]), np.array([0, 2.0**20, 0])
    rows = RNG.normal(size=(50, 3))
    plain = TunedTrees(family).fit(X, Y)
    table = pd.DataFrame(X * units + offsets, columns=list("abc"))
    model = TunedTrees(family).fit(table, Y * 2.0**-50, groups=np.arange(240))
    predictions = model.predict(pd.DataFrame(rows * units + offsets, columns=list("abc")))
    assert np.median(np.abs(predictions * 2.0**50 - plain.predict(rows))) < 1e-9
    loaded = Trees.from_dict(json.loads(json.dumps(model.trees_.to_dict(), allow_nan=False)))
    assert np.array_equal(loaded.predict(rows * units + offsets)[:, 0], predictions)


def test_one_far_value_does_not_hide_the_rest_of_its_column():
    far, y = X.copy(), np.sign(X[:, 0])
    far[0, 0] = 1e11 * y[0]
    assert TunedTrees(threat=Threat(radius=0.01)).fit(far, y).score(X, y) > 0.95


@pytest.mark.parametrize("family", ["boosting", "forest"])
def test_the_command_predicts_as_its_pipeline_does(family, cli, monkeypatch):
    table = pd.DataFrame(X.round(1), columns=list("abc")).assign(y=Y)
    table.loc[::9, "a"] = np.nan
    table[:60].to_csv("train.csv", index=False)
    table[60:90].to_csv("test.csv", index=False)
    table[90:].to_csv("new.csv", index=False)
    fits, fit = [], TunedTrees.fit
    monkeypatch.setattr(TunedTrees, "fit", lambda *a, **k: fits.append(fit(*a, **k)) or fits[-1])
    options = f"--test test.csv --target y --missing mean --model {family} --jobs 1 --out saved"
    assert "worst case is exact" in cli("audit", "train.csv", *options.split()).out
    printed = pd.read_csv(io.StringIO(cli("predict", "saved", "new.csv").out))
    rows = table[90:].drop(columns="y").fillna(table[:60].mean()).to_numpy()
    assert printed.prediction.to_numpy() == pytest.approx(fits[-1].predict(rows), abs=1e-12)


def test_each_target_gets_its_own_depth():
    model = TunedTrees().fit(X, np.column_stack([Y, RNG.normal(size=240)]))
    assert model.setting_[0] > model.setting_[1]
    assert model.predict(X)[:, 0] == pytest.approx(TunedTrees().fit(X, Y).predict(X))


@pytest.mark.parametrize(("family", "names"), [("boosting", "abc"), ("forest", "ab")])
def test_classifiers(family, names):
    labels = np.asarray(pd.qcut(X[:, 0] + X[:, 1], len(names), labels=list(names)))
    model = TunedTreesClassifier(family).fit(X[40:], labels[40:])
    result = audit(model, X[:40], labels[:40], Threat(radius=0.2))
    assert result.exact
    assert result.risk == pytest.approx(1 - model.score(X[:40], labels[:40]))
    assert result.risk < min(0.3, result.adversarial_risk)


@pytest.mark.filterwarnings("error")
def test_a_measured_threat_tunes_without_complaint():
    threat = Threat.from_pairs(X[:4], X[:4] + 0.05 * RNG.normal(size=(4, 3)))
    model = TunedTrees(threat=threat).fit(X[:40], Y[:40])
    assert (model.cv_adversarial_risk_ > model.cv_risk_).all()


def test_an_unknown_family_is_refused():
    with pytest.raises(ValueError, match="boosting"):
        TunedTrees("jungle").fit(X, Y)


@parametrize_with_checks([TunedTrees("forest"), TunedTreesClassifier("forest")])
def test_estimator_contract(estimator, check, monkeypatch):
    monkeypatch.setattr(ensembles, "_N_TREES", 5)
    monkeypatch.setattr(ensembles, "_TUNING_TREES", 1)
    monkeypatch.setitem(ensembles._DEPTHS, "forest", (5,))
    check(estimator)
