import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.linear_model import Ridge

from overparam import (
    NARX,
    MinNormRegressor,
    SubsetEnsembleRegressor,
    Threat,
    chen_system,
    load,
    narx_sweep,
)
from overparam.dynamics import NARXCurve
from overparam.dynamics._experiment import NARXExperiment

U, Y = chen_system(80)
QUICK = {"n_features": [6, 30, 200], "repeats": 2, "n_jobs": 1}


@pytest.fixture(scope="module")
def curve():
    return narx_sweep(U, Y, gamma=0.6, **QUICK | {"repeats": 3})


@pytest.mark.parametrize(
    "options",
    [
        # Without a penalty these runs are chaotic, and two fits that differ by rounding part ways.
        {"kind": "fourier", "gamma": 0.6, "estimator": MinNormRegressor(1.0)},
        {"kind": "relu", "estimator": MinNormRegressor(0.1, fit_intercept=False)},
        {"kind": "rbf", "estimator": Ridge(0.01)},
    ],
    ids=lambda options: options["kind"],
)
def test_each_row_is_what_its_model_gives(options):
    y = np.c_[Y, np.tanh(np.roll(Y, 1))]
    threat, test = Threat(2, 0.05), ([U[60:], U[45:55]], [y[60:], y[45:55]])
    curve = narx_sweep(U[:45], y[:45], test=test, threats=threat, **QUICK | options)
    for row in curve.table.itertuples():
        model = curve.model(row.n_features, row.repeat)
        for free_run, prefix in ((False, ""), (True, "free_run_")):
            result = model.audit(*test, threat, free_run=free_run, n_starts=3, max_iter=3)
            found = [getattr(row, prefix + name) for name in ("risk", "adversarial_risk")]
            assert_allclose(found, [result.risk, result.adversarial_risk], rtol=1e-4)


def test_the_split_follows_time_and_the_baseline_is_linear_arx(curve):
    rows = np.c_[np.ones(78), Y[1:-1], Y[:-2], U[1:-1], U[:-2]]
    coef = np.linalg.lstsq(rows[:46], Y[2:48])[0]
    assert curve.baseline["risk"].item() == pytest.approx(np.mean((rows[48:] @ coef - Y[50:]) ** 2))
    threat = Threat(radius=0.01 * U[:48].std())
    linear = NARX().fit(U[:48], Y[:48]).audit(U[48:], Y[48:], threat)
    found = curve.baseline[["free_run_risk", "free_run_adversarial_risk_upper"]].iloc[0]
    assert_allclose(found, [linear.risk, linear.adversarial_risk_upper])


def test_test_data_do_not_reach_the_fit():
    changed = np.where(np.arange(80) < 48, 1, 50)
    tables = [narx_sweep(U * k, Y * k, threats=[], **QUICK).table for k in (1, changed)]
    assert_frame_equal(*(table[["train_risk", "coef_norm"]] for table in tables))


def test_default_scaling_makes_units_irrelevant():
    plain, other = (narx_sweep(u, Y, **QUICK).table for u in (U, 1e4 * U + 300))
    assert_allclose(other[["risk", "adversarial_risk"]], plain[["risk", "adversarial_risk"]], 1e-5)


def test_the_benchmark_system_descends_twice():
    curve = narx_sweep(
        *chen_system(400),
        test=chen_system(100, seed=1),
        gamma=0.6,
        n_features=[10, 150, 397, 8000],
        repeats=3,
        n_jobs=1,
    )
    for figure in ("risk", "free_run_risk", "free_run_adversarial_risk"):
        small, middle, peak, large = curve.summary()[figure]
        assert small > middle < peak / 100
        assert large < peak / 100


def test_diverged_runs_are_counted_and_drawn():
    curve = narx_sweep(*chen_system(200), gamma=0.003, **QUICK | {"n_features": [6, 119]})
    summary = curve.summary()
    assert summary["diverged"].tolist() == [0, 2]
    assert summary["free_run_risk"].iloc[1] == np.inf
    assert not summary.isna().any(axis=None)
    assert curve.best_size == 6
    legend = curve.plot()[0].figure.legends[0]
    assert {"Diverged in a repeat", "Linear ARX"} <= {text.get_text() for text in legend.texts}


def test_without_an_input_or_a_free_run():
    curve = narx_sweep(None, Y, free_run=False, **QUICK)
    assert not list(curve.table.filter(regex="adversarial|free_run"))
    (ax,) = curve.plot()
    assert not any("none" in line.get_label() for line in ax.lines)
    assert list(curve.simulation)[3:] == ["measured", "simulated", "linear"]


def test_plots_show_the_medians_and_the_baseline(curve):
    axes = pyplot.subplots(2)[1]
    assert curve.plot(axes, squared=True) == list(axes)
    for ax, figure in zip(axes, ("risk", "free_run_risk"), strict=True):
        drawn = [list(line.get_ydata()) for line in ax.lines]
        assert curve.table.groupby("n_features")[figure].median().tolist() in drawn
        assert [curve.baseline[figure].item()] * 2 in drawn
    measured, simulated, *_ = (line.get_ydata() for line in curve.plot_simulation().lines)
    best = curve.summary()["free_run_risk"].min()
    assert np.mean((simulated - measured)[2:] ** 2) == pytest.approx(best)


def test_a_checkpoint_resumes_and_refuses_other_data(curve, tmp_path, monkeypatch):
    narx_sweep(U, Y, gamma=0.6, checkpoint=tmp_path, **QUICK)
    repeats, measure = [], NARXExperiment.measure
    monkeypatch.setattr(
        NARXExperiment,
        "measure",
        lambda self, piece: repeats.append(piece.repeat) or measure(self, piece),
    )
    counts = []
    options = QUICK | {"repeats": 3, "progress": lambda *count: counts.append(count)}
    resumed = narx_sweep(U, Y, gamma=0.6, checkpoint=tmp_path, **options)
    assert (repeats, counts) == ([2], [(3, 3)])
    assert_frame_equal(resumed.table, curve.table)
    with pytest.raises(ValueError, match="other settings or data"):
        narx_sweep(U, -Y, gamma=0.6, checkpoint=tmp_path, **QUICK)


def test_saving_loses_nothing(curve, tmp_path):
    folder = curve.save(curve.save(tmp_path / "out"))
    saved = pd.read_csv(folder / "narx.csv")
    assert_frame_equal(saved, curve.table, rtol=1e-12)
    with pytest.raises(ValueError, match="another sweep"):
        narx_sweep(U, Y, gamma=0.6, **QUICK).save(folder)
    saved.assign(remark="mine").to_csv(folder / "narx.csv", index=False)
    with pytest.raises(ValueError, match="'remark' that would be lost"):
        curve.save(folder)
    (tmp_path / "baseline.csv").write_text("mine")
    with pytest.raises(ValueError, match="would be overwritten"):
        curve.save(tmp_path)


@pytest.mark.parametrize("threats", [[], None])
def test_a_saved_curve_opens_again(threats, tmp_path):
    u, y = chen_system(200)
    outputs = pd.DataFrame({"=y": y, "NA": np.tanh(y)})
    options = QUICK | {"n_features": [6, 119], "threats": threats}
    curve = narx_sweep(u, outputs, gamma=0.003, **options)
    assert set(curve.table["diverged"]) == {False, True}
    loaded = NARXCurve.load(curve.save(tmp_path))
    for name in ("table", "baseline", "simulation"):
        assert_frame_equal(getattr(loaded, name), getattr(curve, name), check_exact=True)
    assert (loaded.settings, repr(loaded)) == (curve.settings, repr(curve))
    assert len(loaded.plot()) == 2
    assert_allclose(loaded.plot_simulation().lines[0].get_ydata(), y[120:])
    loaded.save(tmp_path)
    for path in (tmp_path, tmp_path / "narx.csv"):
        assert_frame_equal(load(path).baseline, curve.baseline)
    with pytest.raises(ValueError, match="training records"):
        loaded.model()
    again = narx_sweep(u, outputs, gamma=0.003, **options | {"n_features": 6})
    assert_allclose(*(each.model(6, 0).predict(u, outputs) for each in (again, curve)))
    assert loaded.findings() == curve.findings()
    with pytest.raises(ValueError, match="record=1 is not valid"):
        loaded.plot_simulation(record=1)
    with pytest.raises(ValueError, match="no saved sweep of NARX models"):
        NARXCurve.load(tmp_path / "absent")


def test_the_linear_model_does_not_depend_on_units():
    curves = [narx_sweep(U * k, Y / k, threats=[], **QUICK) for k in (1, 1e8)]
    plain, other = (curve.baseline["free_run_risk"].item() for curve in curves)
    assert other * 1e16 == pytest.approx(plain)
    model = NARX().fit(U * 1e8, Y / 1e8)
    assert model.score(U * 1e8, Y / 1e8) == pytest.approx(NARX().fit(U, Y).score(U, Y))
    rows = np.c_[Y[1:-1], Y[:-2], U[1:-1], U[:-2]] * [1e-8, 1e-8, 1e8, 1e8]
    assert_allclose(model.regressor_.predict(rows), model.predict(U * 1e8, Y / 1e8)[2:])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"test_size": 0.01}, ValueError, "79 and 1 samples"),
        ({"test": U}, ValueError, "must be a pair"),
        ({"threats": [0.1]}, ValueError, "use Threat"),
        ({"threats": Threat(scale=[1, 1])}, ValueError, "covers 2 features"),
        ({"estimator": "ridge"}, ValueError, "not a scikit-learn estimator"),
        ({"n_features": [10**12]}, MemoryError, "the largest size"),
    ],
)
def test_bad_input_is_named(options, error, message):
    with pytest.raises(error, match=message):
        narx_sweep(U, Y, **options)


def test_published_curve_of_the_coupled_electric_drives(drives, public_data):
    published = pd.read_csv(public_data("ced_published_curve.csv"), index_col=0)["median"]
    train, test = drives
    curve = narx_sweep(
        *train,
        test=test,
        gamma=0.2,
        estimator=SubsetEnsembleRegressor(200, 1e-6, fit_intercept=False),
        n_features=[56, 232, 596, 2945, 9097],
        threats=[],
        free_run=False,
        repeats=3,
        n_jobs=1,
    )
    medians = curve.summary().set_index("n_features")["risk"]
    assert medians.idxmax() == 596
    assert_allclose(medians[[2945, 9097]], published[[2945, 9097]], rtol=0.25)
