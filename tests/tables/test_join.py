from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from overparam import read_table

N = 20
ROWS = np.arange(N)
RNG = np.random.default_rng(0)
SHUFFLED = RNG.permutation(N)
A = RNG.random(N).round(4)
NUMBERS = RNG.choice(9000, N, replace=False) + 1000


def labels(pattern):
    return [pattern.format(row + 1) for row in ROWS]


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def join(ours, theirs, rows=SHUFFLED, own_rows=ROWS, header=True, **options):
    """Join two files with these labels. The right target is the feature ``a`` plus 10."""
    pd.DataFrame({**ours, "a": A}).iloc[own_rows].to_csv("X.csv", index=False)
    pd.DataFrame({**theirs, "y": A + 10}).iloc[rows].to_csv("y.csv", index=False, header=header)
    return read_table("X.csv", target_file="y.csv", **options)


def assert_matched(table, n_rows=N, features=("a",)):
    assert (table.feature_names, len(table.y)) == (features, n_rows)
    assert_array_equal(table.y, table.X[:, features.index("a")] + 10)


MATCHING = [
    ({"IID": NUMBERS}, {"Taxa": NUMBERS}),
    ({"IID": labels("s{}")}, {"Taxa": labels("s{}")}),
    ({"line": labels("L.{}")}, {"line": labels("L-{}")}),
    ({"": labels("X{}")}, {"name": labels("{:03}")}),
    ({"sample": labels("ab_{}")}, {"": labels("AB {:02}")}),
    ({"": ROWS}, {"": ROWS}),
    ({"no": ROWS + 1}, {"key": ROWS + 1}),
    ({"note": labels("n{}"), "ecotype": NUMBERS}, {"Taxa": NUMBERS}),
    ({"": ROWS, "id": labels("s{}")}, {"name": labels("s{}")}),
    ({"code": NUMBERS / 10}, {"label": NUMBERS / 10}),
    ({"date": 45_352 + ROWS}, {"day": 45_352 + ROWS}),
]


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize(("ours", "theirs"), MATCHING)
def test_rows_are_matched_by_their_labels(ours, theirs, header):
    assert_matched(join(ours, theirs, header=header))


@pytest.mark.parametrize("seed", range(len(MATCHING)))
def test_the_order_of_rows_and_columns_changes_nothing(seed):
    rng = np.random.default_rng(seed)
    for name, key, values in zip(("X.csv", "y.csv"), MATCHING[seed], ("a", "y"), strict=True):
        frame = pd.DataFrame({**key, values: A + 10 * (values == "y"), "b" + values: A[::-1]})
        columns = sorted(rng.permutation(frame.columns), key=bool)  # an index stays first
        frame.iloc[rng.permutation(N)][columns].to_csv(name, index=False)
    table = read_table("X.csv", "y", target_file="y.csv", drop="ba")
    assert_matched(table)


def test_two_columns_may_name_a_row_together():
    keys = {"plot": ROWS // 4, "depth": ROWS % 4}
    assert_matched(join(keys, keys), features=("plot", "depth", "a"))


@pytest.mark.parametrize("name", ["id", "year"])
def test_the_common_samples_are_kept_and_the_rest_named(name):
    keys = {name: 2000 + ROWS}
    table = join(keys, keys, rows=ROWS[:7:-1], own_rows=ROWS[:12], drop=name)
    assert_matched(table, n_rows=4)
    assert "8 samples without a target: 2000, 2001," in str(table)
    assert "8 samples without features: 2012, 2013," in str(table)


def test_replicates_share_their_target_and_their_fold():
    pd.DataFrame({"name": labels("s{}") * 2, "a": [*A, *A], "b": RNG.random(40)}).to_csv("X.csv")
    pd.DataFrame({"name": labels("s{}"), "y": A + 10}).iloc[SHUFFLED].to_csv("y.csv", index=False)
    table = read_table("X.csv", target_file="y.csv")
    assert_matched(table, 40, ("a", "b"))
    assert_array_equal(table.groups, [*ROWS, *ROWS])


def test_a_sign_is_part_of_a_label():
    keys = labels("s{}")[:-1]
    assert_matched(join({"id": [*keys, "WT+"]}, {"id": [*keys, "WT-"]}), N - 1)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"id": labels("s{}")}, {"id": labels("t{}")}),
        ({"id": labels("s{}")}, {"id": ROWS + 1}),
        ({"IID": NUMBERS}, {"Taxa": NUMBERS + 10_000}),
        ({"": ROWS}, {"id": ROWS + 1}),
        ({"": ROWS, "id": labels("s{}")}, {"": ROWS, "id": labels("t{}")}),
        ({"X": ROWS + 1, "id": labels("s{}")}, {"X": ROWS + 1, "id": labels("t{}")}),
        ({"b": A, "date": 45_352 + ROWS}, {"date": pd.date_range("2024-03-01", periods=N)}),
    ],
)
def test_labelled_files_are_never_joined_by_position(ours, theirs):
    with pytest.raises(ValueError, match="delete all labels from this file"):
        join(ours, theirs, rows=ROWS)
    table = join(ours, {}, rows=ROWS)
    assert_array_equal(table.y, A + 10)
    assert "in the order of the rows" in str(table)


def test_row_numbers_do_not_say_which_row_is_missing():
    pd.DataFrame({"a": A}).to_csv("X.csv")
    pd.DataFrame({"y": A[1:] + 10}).to_csv("y.csv")
    with pytest.raises(ValueError, match="19 rows for 20 rows of features"):
        read_table("X.csv", target_file="y.csv")
    pd.DataFrame({"y": A + 10}).to_csv("y.csv")
    assert_matched(read_table("X.csv", target_file="y.csv"))


def test_a_sample_with_two_targets_is_refused():
    keys = {"id": labels("s{}")}
    with pytest.raises(ValueError, match=r"several rows for 's1'.*give each sample one row"):
        join(keys, keys, rows=[*SHUFFLED, 0])


def test_replicates_in_another_order_are_refused_under_any_name():
    with pytest.raises(ValueError, match="several rows for"):
        join({"p": NUMBERS[ROWS // 2]}, {"q": NUMBERS[ROWS // 2]}, target="y")


def test_what_was_skipped_in_the_target_file_is_noted():
    Path("X.csv").write_text("id,a\np,1\nq,3\n")
    Path("y.csv").write_text("Lab results\nid,y\nq,13\np,11\n")
    assert "In y.csv: Skipped 1 row" in str(read_table("X.csv", target_file="y.csv"))


def test_one_of_several_targets_must_be_named():
    ours, theirs = {"id": NUMBERS}, {"id": NUMBERS, "z": A}
    with pytest.raises(ValueError, match="target=, from: z, y"):
        join(ours, theirs)
    assert_matched(join(ours, theirs, target="y"))


@pytest.mark.parametrize("role", ["drop", "index", "groups"])
@pytest.mark.parametrize("name", ["IID", "Taxa"])
def test_the_labels_of_either_file_can_be_named_after_the_join(role, name):
    assert_matched(join({"IID": NUMBERS}, {"Taxa": NUMBERS}, **{role: name}))


def test_a_target_file_may_lie_on_its_side():
    pd.DataFrame({"id": labels("s{}"), "a": A}).to_csv("X.csv", index=False)
    pd.DataFrame({"y": A + 10}, labels("s{}")).iloc[SHUFFLED].T.to_csv("y.csv")
    assert_matched(read_table("X.csv", target_file="y.csv"))


def test_a_target_file_with_decimal_commas_is_not_split():
    Path("X.csv").write_text("a;b\n1,5;2\n2,5;3\n4;1\n")
    Path("y.csv").write_text("y\n85,3\n88,15\n90,2\n")
    assert read_table("X.csv", target_file="y.csv").y.tolist() == [85.3, 88.15, 90.2]


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("drop", [None, "IID", "FID,IID"])
@pytest.mark.parametrize("ids", [(NUMBERS, NUMBERS), (ROWS // 4 + 1, ROWS % 4 + 1)])
def test_plink_markers_meet_their_phenotypes(ids, drop, header):
    markers = np.random.default_rng(1).integers(0, 3, (N, 8))
    people = pd.DataFrame({"FID": ids[0], "IID": ids[1]})
    raw = people.assign(PAT=0, MAT=0, SEX=ROWS % 2 + 1, PHENOTYPE=-9)
    raw.join(pd.DataFrame(markers).add_prefix("snp")).to_csv("g.raw", sep=" ", index=False)
    phenotypes = people.assign(height=np.where(ROWS == 3, -9, A)).iloc[SHUFFLED]
    phenotypes.drop(index=0).to_csv("p.txt", sep=" ", index=False, header=header)
    with pytest.raises(ValueError, match=r"in p.txt, .* missing value.*missing='drop'"):
        read_table("g.raw", target_file="p.txt", drop=drop)
    table = read_table("g.raw", target_file="p.txt", drop=drop, missing="drop")
    assert_array_equal(np.c_[table.X, table.y], np.delete(np.c_[markers, A], [0, 3], axis=0))
    assert table.groups is None


def test_shuffled_counts_from_zero_and_from_one_are_not_matched(tmp_path):
    rows = np.random.default_rng(0).permutation(12)
    (tmp_path / "x.csv").write_text("id,a\n" + "".join(f"{n},{n * n}.5\n" for n in range(12)))
    (tmp_path / "y.csv").write_text("id,y\n" + "".join(f"{n + 1},{n}.25\n" for n in rows))
    with pytest.raises(ValueError, match="not labelled like"):
        read_table(tmp_path / "x.csv", target_file=tmp_path / "y.csv")
