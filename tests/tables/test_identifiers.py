import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from overparam import read_table

N = 40
ROWS = np.arange(N)
RNG = np.random.default_rng(0)
SCATTERED = RNG.choice(9000, N, replace=False) + 1000
DIRECTLY = ["--model", "min-norm", "--repeats", "1", "--json"]


@pytest.fixture
def write(tmp_path):
    def write(columns, name="t.csv", header=True):
        values = np.random.default_rng(1).normal(size=(N, 3))
        frame = pd.DataFrame(values, columns=["a", "b", "y"]).sort_values("y", ignore_index=True)
        frame = frame.join(pd.DataFrame(columns))
        frame.to_csv(tmp_path / name, index=False, header=header)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("sample_id", 1001 + ROWS),
        ("q", ROWS),
        ("q", 5 * ROWS),
        ("q", 4 - ROWS / 10),
        ("q", 500.0 - ROWS),
        ("q", RNG.permutation(N) + 7),
        ("q", np.delete(np.arange(N + 5), [3, 9, 10, 22, 31])),
        ("q", np.r_[101:121, 201:221]),
        ("q", 5000 + 10 * ROWS),
        ("q", 700_000 + np.sort(SCATTERED)),
        ("PassengerId", SCATTERED),
        ("userid", SCATTERED),
        ("USUBJID", SCATTERED),
        ("Sample No.", SCATTERED),
        ("Lab #", SCATTERED),
        ("Sample", SCATTERED),
        ("run", 10 * ROWS),
        ("barcode", 4e12 + SCATTERED),
        ("sample id", ROWS / 10 + 12),
        ("batch_id", ROWS // 4),
    ],
)
def test_identifiers_are_left_out_named_and_can_be_kept(write, name, values):
    path = write({name: values})
    table = read_table(path, "y")
    assert table.feature_names == ("a", "b")
    assert "keep=" in table.description.ignored[name]
    assert_array_equal(read_table(path, "y", keep=name).X[:, 2], values)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("dose", ROWS),
        ("Age (years)", 20 + ROWS),
        ("year", 1980 + ROWS),
        ("rank", RNG.permutation(N) + 1),
        ("wavelength", 1100 + 2 * ROWS),
        ("q", SCATTERED),
        ("q", np.sort(SCATTERED)),
        ("q", ROWS % 8),
        ("price", 700_000 + np.sort(SCATTERED)),
        ("ID", RNG.random(N)),
        ("ID (mm)", SCATTERED),
        ("NO", RNG.integers(0, 30, N)),
        ("strain", SCATTERED),
        ("lipid", SCATTERED),
        ("acid number", SCATTERED),
        ("num_obs", SCATTERED),
        ("sex_id", ROWS % 2),
        ("genotype", ROWS % 3),
        ("sample weight", SCATTERED),
    ],
)
def test_measurements_stay_features(write, name, values):
    assert read_table(write({name: values}), "y").feature_names == ("a", "b", name)


@pytest.mark.parametrize("setting", [5 * ROWS, ROWS / 10])
@pytest.mark.parametrize("noise", [0, 0.1, 3])
def test_a_setting_in_even_steps_stays_a_feature(setting, noise, tmp_path):
    a, error = np.random.default_rng(0).normal(size=(2, N))
    frame = pd.DataFrame({"a": a, "q": setting, "y": ROWS + ROWS**2 / 50 + noise * error})
    frame.to_csv(tmp_path / "t.csv", index=False)
    assert read_table(tmp_path / "t.csv", "y").feature_names == ("a", "q")


def test_a_counter_needs_no_header(write):
    assert read_table(write({"q": ROWS}, header=False), 3).feature_names == ("1", "2")


def test_a_table_of_ranks_or_counts_loses_no_column(write):
    ranks = {f"q{j}": RNG.permutation(N) for j in range(5)}
    counts = {f"ID_{j}": RNG.poisson(10 * 1.02**j, N) for j in range(300)}
    assert not read_table(write(ranks | counts), "y").description.ignored


def test_a_lone_feature_may_count(write):
    assert read_table(write({"x": ROWS}), "y", drop="a,b").feature_names == ("x",)


def test_sorting_by_the_target_gives_no_signal(write, cli):
    command = ["audit", write({"sample_id": 1001 + ROWS}), "--target", "y", *DIRECTLY]
    result = cli(*command)
    assert "sample_id (an identifier; --keep" in result.err
    assert not json.loads(result.out)["beats_mean"]
    assert json.loads(cli(*command, "--keep", "sample_id").out)["n_features"] == 3


@pytest.mark.parametrize("name", ["subject", "Patient ID", "sample", "id"])
@pytest.mark.parametrize("labels", [ROWS // 4, [f"s{row // 4}" for row in ROWS]])
def test_rows_of_one_subject_are_a_group(write, name, labels):
    path = write({name: labels})
    for options in ({}, {"drop": name}, {"index": name}):
        table = read_table(path, "y", **options)
        assert table.feature_names == ("a", "b")
        assert_array_equal(table.groups, ROWS // 4)
    assert_array_equal(table.read_matching(path).group_labels, table.group_labels)
    assert read_table(path, "y", groups=False).groups is None
    assert read_table(path, "y", one_hot=name).groups is None


def test_subjects_outrank_their_samples_and_a_row_without_one_stands_alone(write):
    subjects = np.where(ROWS < 2, np.nan, ROWS // 4)
    table = read_table(write({"sample_id": ROWS // 2, "subject": subjects}), "y")
    assert table.description.roles["Groups"] == ("subject",)
    assert table.groups[:6].tolist() == [0, 1, 2, 2, 3, 3]


@pytest.mark.parametrize(
    ("name", "other", "labels"),
    [
        ("subject", "sample", ROWS % 5),
        ("id", "sample", ROWS % 5),
        ("id", "sample_id", ROWS // 5 * 3 + ROWS % 5 // 2),
        ("patient", "id", ROWS % 10),
    ],
)
def test_a_number_within_each_subject_gives_no_groups(write, name, other, labels):
    assert_array_equal(read_table(write({other: labels, name: ROWS // 5}), "y").groups, ROWS // 5)


def write_visits(name, subjects, labels):
    """Write three noisy visits of each subject."""
    values = np.repeat(subjects, 3, axis=0)
    values = values + 0.3 * np.random.default_rng(len(name)).normal(size=values.shape)
    frame = pd.DataFrame(values).add_prefix("x").assign(id=np.repeat(labels, 3))
    frame.to_csv(name, index=False)
    return name


@pytest.mark.parametrize("n_test", [6, 12])
def test_a_test_file_may_number_its_subjects_anew(n_test, cli):
    subjects = np.random.default_rng(0).normal(size=(12 + n_test, 6))
    train = write_visits("train.csv", subjects[:12], 1 + np.arange(12))
    options = ["--target", "x0", "--model", "min-norm", "--json", "--test"]
    anew = cli("audit", train, *options, write_visits("a.csv", subjects[12:], 1 + ROWS[:n_test]))
    apart = cli("audit", train, *options, write_visits("b.csv", subjects[12:], 50 + ROWS[:n_test]))
    assert json.loads(anew.out)["models"] == json.loads(apart.out)["models"]
    assert "numbered anew" in anew.err
    named = read_table(train, "x0", groups="id")
    assert set(named.read_matching("a.csv").group_labels) <= set(named.group_labels)


@pytest.mark.parametrize("tested", [ROWS[:12], ROWS[:3], ROWS[7:8]])
def test_subjects_in_both_files_keep_their_labels(tested, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subjects = np.random.default_rng(0).normal(size=(12, 6))
    table = read_table(write_visits("train.csv", subjects, ROWS[:12]), "x0")
    test = table.read_matching(write_visits("test.csv", subjects[tested], tested))
    assert set(test.group_labels) == set(map(str, tested))


def test_rows_without_a_subject_are_not_the_same_in_two_files(write):
    table = read_table(write({"subject": np.where(ROWS < 2, np.nan, ROWS // 4)}), "y")
    test = table.read_matching(write({"subject": np.where(ROWS < 2, np.nan, 99)}, "test.csv"))
    assert set(table.group_labels).isdisjoint(test.group_labels)


def test_replicates_of_noise_do_not_beat_the_mean(cli):
    rng = np.random.default_rng(0)
    values = np.repeat(rng.normal(size=(15, 61)), 4, axis=0) + 0.05 * rng.normal(size=(60, 61))
    # Readings this far apart are not recognised as replicates without their labels.
    values[:, 1:] += 0.3 * rng.normal(size=(60, 60))
    frame = pd.DataFrame(values).add_prefix("x").assign(subject=np.arange(60) // 4)
    frame.sample(frac=1, random_state=0).to_csv("t.csv", index=False)
    command = ["audit", "t.csv", "--target", "x0", *DIRECTLY]
    result = cli(*command)
    assert not json.loads(result.out)["beats_mean"]
    assert "--groups none" in result.err
    assert json.loads(cli(*command, "--groups", "none").out)["beats_mean"]
