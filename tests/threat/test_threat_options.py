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
    def state(table, *others, labels=True, missing="error", **options):
        paths = [tmp_path / f"file{number}.csv" for number in range(1 + len(others))]
        for frame, path in zip((table, *others), paths, strict=True):
            frame.to_csv(path, index=labels)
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
        (SECOND[:5], False, "No labels say which of the table's 20 rows"),
        (SECOND[5:9].reset_index(drop=True), True, "No labels say which"),
        (SECOND.assign(y=Y)[::-1], False, "in another order"),
        (SECOND.rename(index={"S03": "S3"}), True, "no row with the sample 'S3'"),
        (SECOND.drop(columns="902"), True, "lacks the column '902'"),
        (SECOND.mask(np.eye(20, 4) > 0), True, "sample S00 has no number for '900'"),
        (FIRST, True, "those of the table"),
        (SECOND[:1], True, "at least two"),
    ],
)
def test_bad_remeasurements_are_refused(stated, second, labels, message):
    with pytest.raises(ValueError, match=message):
        stated(FIRST.assign(y=Y), second, labels=labels)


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
    ],
)
def test_bad_options_are_refused(stated, options, message):
    with pytest.raises(ValueError, match=message):
        stated(FIRST.assign(y=Y), **options)
