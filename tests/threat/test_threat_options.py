"""Threats on the command line."""

import numpy as np
import pandas as pd
import pytest

from overparam import Threat
from overparam.cli._table_options import TableOptions
from overparam.cli._threat_options import ThreatOptions

RNG = np.random.default_rng(0)
NAMES, IDS = ["900", "902", "904", "906"], [f"S{number:02}" for number in range(20)]
FIRST = pd.DataFrame(RNG.uniform(0, 1, (20, 4)), pd.Index(IDS, name="sample"), NAMES)
SECOND = FIRST + RNG.normal(0.1, 0.01, (20, 4))
Y, COEF = RNG.normal(size=20), RNG.normal(size=4)


@pytest.fixture
def stated(tmp_path):
    def state(table, *others, labels=True, missing="error", standards=None, **options):
        paths = [tmp_path / f"file{number}.csv" for number in range(1 + len(others))]
        for frame, path in zip((table, *others), paths, strict=True):
            frame.to_csv(path, index=labels)
        if standards is not None:
            standards.to_csv(options.setdefault("standards", tmp_path / "first.csv"), index=labels)
        threat = ThreatOptions(remeasured=paths[1:], **options)
        data = TableOptions(paths[0], target=["y"], missing=missing)
        return threat.stated(threat.reading(data).load())[0]

    return state


def rms(changes):
    return np.sqrt(np.mean((np.asarray(changes) @ COEF) ** 2))


@pytest.mark.parametrize("index", [FIRST.index, pd.RangeIndex(1, 21, name="id"), pd.RangeIndex(20)])
def test_remeasured_rows_and_columns_come_in_any_order(stated, index):
    first, second = FIRST.set_axis(index), SECOND.set_axis(index)
    found = stated(first.assign(y=Y), second.iloc[[7, 2, 11], ::-1], 2 * second.iloc[[2, 5]])
    changes = np.vstack([(second - first).iloc[[7, 2, 11]], (2 * second - first).iloc[[2, 5]]])
    assert found.threat.max_shift(COEF) == pytest.approx(rms(changes))
    assert found.words == "the differences measured on 4 samples in file1.csv and file2.csv"
    assert found.origin == "measured"


def test_the_column_of_labels_may_have_another_name(stated):
    found = stated(FIRST.assign(y=Y), SECOND[::-2].rename_axis("Probe"))
    assert found.threat.max_shift(COEF) == pytest.approx(rms((SECOND - FIRST)[::-2]))


def test_without_labels_all_rows_are_paired_in_order(stated):
    found = stated(FIRST.assign(y=Y), SECOND, labels=False)
    assert found.threat.max_shift(COEF) == pytest.approx(rms(SECOND - FIRST))


def test_samples_that_the_table_dropped_are_skipped(stated):
    found = stated(FIRST.assign(y=np.r_[np.nan, Y[1:]]), SECOND[:4], missing="drop")
    assert found.threat.max_shift(COEF) == pytest.approx(rms((SECOND - FIRST)[1:4]))


@pytest.mark.parametrize(
    ("second", "labels", "message"),
    [
        (SECOND[:5], False, "which of the 20 rows of the table.*with standards="),
        (SECOND[5:9].reset_index(drop=True), True, "No labels say which"),
        (SECOND.assign(y=Y)[::-1], False, "in another order"),
        (SECOND.assign(y=Y[::-1]), False, "'y' differs"),
        (SECOND[::-1], False, "do not follow those of the table.*with standards="),
        (SECOND.rename(index={"S03": "S3"}), True, "no row with the sample 'S3'.*with standards="),
        (SECOND.drop(columns="902"), True, "lacks the column '902'"),
        (SECOND.mask(np.eye(20, 4) > 0), True, "sample S00 has no number for '900'"),
        (FIRST, True, "those of the table"),
        (SECOND[:1], True, "at least two"),
    ],
)
def test_bad_remeasurements_are_refused(stated, second, labels, message):
    with pytest.raises(ValueError, match=message):
        stated(FIRST.assign(y=Y), second, labels=labels)


@pytest.mark.parametrize("labels", [True, False])
def test_standards_need_not_be_rows_of_the_table(stated, labels):
    table, order = FIRST[5:].assign(y=Y[5:]), slice(None, None, -1 if labels else 1)
    found = stated(table, SECOND[:5][order], standards=FIRST[:5], labels=labels)
    assert found.threat.max_shift(COEF) == pytest.approx(rms((SECOND - FIRST)[:5]))
    assert found.threat.n_measured == 5
    with pytest.raises(ValueError, match="the file of standards"):
        stated(table, SECOND[:6], standards=FIRST[:5], labels=labels)
    with pytest.raises(ValueError, match="the table's own rows"):
        stated(table, SECOND[5:], standards=FIRST[5:], labels=labels)


def test_frozen_columns_need_not_be_measured_again(stated):
    table = FIRST.assign(moisture=RNG.normal(size=20), y=Y)
    found = stated(table, SECOND[:4], freeze=["moisture"])
    assert found.threat.max_shift(np.r_[COEF, 1]) == pytest.approx(rms((SECOND - FIRST)[:4]))
    with pytest.raises(ValueError, match="lacks the column 'moisture'"):
        stated(table, SECOND[:4], freeze=["900"])


def test_scans_of_one_standard_are_held_out_together(stated):
    first, again = (pd.concat([each[:3], 1.1 * each[:3]]) for each in (FIRST, SECOND))
    found = stated(FIRST[5:].assign(y=Y[5:]), again, standards=first)
    assert found.threat.max_shift(COEF) == pytest.approx(rms(again.to_numpy() - first))
    assert found.threat.n_measured == 3


def test_classes_check_rows_that_are_paired_in_order(stated):
    classes = ["ripe"] * 10 + ["green"] * 10
    first, again = (each.add_prefix("nm").assign(y=classes) for each in (FIRST, SECOND))
    found = stated(first, again, labels=False)
    assert found.threat.max_shift(COEF) == pytest.approx(rms(SECOND - FIRST))
    with pytest.raises(ValueError, match="in another order"):
        stated(first, again[::-1], labels=False)


@pytest.mark.parametrize("size", ["radius", "drift_radius"])
def test_only_the_spectrum_drifts_and_along_its_axis(stated, size):
    names = [str(nm) for nm in range(980, 1020, 4)]
    spectra = pd.DataFrame(RNG.uniform(0, 1, (20, 10)), columns=names)
    mixed = spectra[sorted(names)].assign(y=Y)
    mixed.insert(4, "temperature", RNG.normal(20, 5, 20))
    options = {"drift": "smooth", "freeze": ["988"], size: ["5%"] if size == "radius" else "5%"}
    coef = pd.Series(RNG.normal(size=11), mixed.columns[:-1])

    curves = np.polynomial.legendre.legvander(np.linspace(-1, 1, 10), 3)
    radius = 0.05 * spectra.drop(columns="988").std(ddof=0).mean()
    expected = radius * np.abs(coef.mask(coef.index == "988", 0)[names] @ curves).sum()
    found = stated(mixed, **options)
    assert found.threat.max_shift(coef.to_numpy()) == pytest.approx(expected)
    assert found.words.startswith("the whole spectrum drifting")
    assert stated(mixed, drift_all=True, **options).threat.movable(11)[4]
    plain = spectra.assign(y=Y)
    assert stated(plain, **options) == stated(plain, drift_all=True, **options)


def test_replicates_drift_and_radius_add_up_within_bounds(stated):
    scans = pd.concat([FIRST.assign(y=Y), SECOND.assign(y=Y)])
    sizes = {"drift": "offset", "drift_radius": "0.5", "radius": ["0.1"]}
    bounds = {"lower": ["0", "902=-1"], "upper": ["906.0=2"]}
    found = stated(scans, 3 * SECOND[:3], replicates="sample", **sizes, **bounds)
    shifts = (
        rms((3 * SECOND - FIRST)[:3]),
        rms(SECOND - FIRST),
        abs(COEF.sum()) / 2,
        abs(COEF).sum() / 10,
    )
    assert [part.max_shift(COEF) for part in found.threat.parts] == pytest.approx(shifts)
    assert found.threat.lower.tolist() == [0, -1, 0, 0]
    assert found.threat.upper.tolist() == [np.inf, np.inf, np.inf, 2]
    with pytest.raises(ValueError, match="no replicates"):
        stated(FIRST.assign(y=Y), replicates="sample")


@pytest.mark.parametrize("top", [1, 2])
def test_markers_are_misread_whole(stated, top):
    markers = RNG.integers(0, top + 1, (20, 150))
    table = pd.DataFrame(markers).add_prefix("m").assign(y=Y)
    for options, count in ({}, 2), ({"max_features": 5, "radius": ["1"]}, 5):
        found = stated(table, **options)
        change = found.threat.shift(RNG.normal(size=150), markers).change
        assert set(np.unique(markers + change)) == set(range(top + 1))
        assert (abs(change).sum(axis=1) == count).all()
        assert found.origin == ("given" if options else "assumed")
    for options in ({"continuous": True}, {"radius": ["1%"]}):
        assert stated(table, **options).threat.scale == pytest.approx(markers.std(axis=0))


def test_markers_beside_a_covariate_keep_to_their_codes(stated):
    X = pd.DataFrame(RNG.integers(0, 3, (20, 30))).add_prefix("m").assign(age=50 + Y[::-1])
    low, high = stated(X.assign(y=Y), max_features=2, radius=["1"]).threat.box(X.to_numpy())
    assert set(np.unique([low[:, :-1], high[:, :-1]])) == {0, 1, 2}
    assert high[:, -1] - low[:, -1] == pytest.approx(2)


def test_the_markers_of_inbred_lines_flip(stated):
    markers = 2 * RNG.integers(0, 2, (20, 50))
    threat = stated(pd.DataFrame(markers).add_prefix("m").assign(y=Y)).threat
    assert set(np.unique(threat.shift(RNG.normal(size=50), markers).change)) == {-2, 0, 2}


def test_a_small_radius_leaves_a_binary_column_alone(stated):
    table = FIRST.assign(treated=np.arange(20) % 2, y=Y)
    assert stated(table).threat == Threat(scale=np.r_[stated(table).threat.scale[:4], 0])
    assert stated(table, continuous=True).threat.scale[4] == 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lower": ["zero"]}, "--lower zero is not a bound"),
        ({"lower": ["0", "1"]}, "given twice"),
        ({"upper": ["9000=1"]}, "did you mean '900'"),
        ({"lower": ["1"], "upper": ["902=0"]}, "above --upper for '902'"),
        ({"drift_radius": "1"}, "give --drift too"),
        ({"drift_all": True}, "give --drift too"),
        ({"standards": FIRST}, "with --remeasured FILE"),
    ],
)
def test_bad_options_are_refused(stated, options, message):
    with pytest.raises(ValueError, match=message):
        stated(FIRST.assign(y=Y), **options)
