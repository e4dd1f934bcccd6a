import json
import re
from functools import reduce
from operator import getitem
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import overparam as op
from overparam.saved._format import _checksum

SAMPLE = Path(__file__).parent / "format-1"
TEXT = (SAMPLE / "model.json").read_text()
RIDGE = ("threats", 0, "targets", "oil", "models", "ridge")
TREES = (*RIDGE[:-1], "boosting", "fit", "form", "trees")


def edited(path, value, *, resigned=False):
    content = json.loads(TEXT)
    reduce(getitem, path[:-1], content)[path[-1]] = value
    if resigned:
        content["checksum"] = _checksum(dict(list(content.items())[3:]))
    return json.dumps(content)


def load(folder, text):
    (folder / "model.json").write_bytes(text if isinstance(text, bytes) else text.encode())
    return op.load(folder / "model.json")


@pytest.mark.parametrize("name", ["ridge", "min-norm", "boosting"])
def test_a_file_of_the_first_format_predicts_as_it_did(name, tmp_path):
    expected = pd.read_csv(SAMPLE / f"{name}.csv", index_col=0)
    # As JavaScript or a database would write it: 1 for 1.0, and the keys in another order.
    content = json.loads(
        TEXT,
        parse_float=lambda text: int(text[:-2]) if text.endswith(".0") else float(text),
        object_pairs_hook=lambda pairs: dict(pairs[::-1]),
    )
    laid_out_anew = "\ufeff" + json.dumps(content, indent=4).replace("\n", "\r\n")
    for model in (op.load(SAMPLE / "model.json"), load(tmp_path, laid_out_anew)):
        found = model.predict_table(SAMPLE / "new.csv", 0.9, model=name).table
        assert_frame_equal(found, expected, rtol=1e-9, check_index_type=False)
        assert model.model_names == ["boosting", "min-norm", "ridge"]
    assert [part.radius for part in model.threats[0].parts] == [1, 0.01]


def test_a_classifier_of_the_first_format_predicts_as_it_did():
    found = op.load(SAMPLE / "classes.json").predict_table(SAMPLE / "new.csv", 0.9).table
    expected = pd.read_csv(SAMPLE / "classes.csv", index_col=0)
    assert_frame_equal(found, expected, rtol=1e-9, check_index_type=False, check_dtype=False)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is empty"),
        (TEXT[: len(TEXT) // 2], "it is cut short"),
        (TEXT.replace('"n_samples":', "n_samples:"), "it is not JSON: .* line 8"),
        (TEXT.encode().replace(b"ridge", b"\xff"), "is damaged"),
        ("[" * 100_000, "is not a model"),
        (b"\x80\x04\x95pickle", "is not a model"),
        ('{"coef": [1, 2]}', "is not a model"),
        (edited(["format_version"], 2), "has format version 2 .* upgrade overparam"),
        (edited(["format_version"], "1"), "`format_version` is not a version"),
        (edited([*RIDGE, "fit", "form", "coef", 0, 1], 0.125), "has been edited"),
        (edited([*RIDGE, "fit", "form", "coef", 0, 1], float("nan")), "holds NaN"),
        (edited(["n_samples"], 123456).replace("123456", "1e999"), "not finite"),
        (edited([*RIDGE, "fit", "form", "coef", 0, 1], "x"), r"list of numbers.*form\.coef"),
        (edited([*RIDGE, "fit", "form", "coef"], [[1, 2]]), "'ridge', `coef` has 1 x 2 numbers"),
        (edited([*RIDGE, "fit", "steps", "steps"], ["magic"]), "damaged .*magic"),
        (edited([*RIDGE, "calibration", "half_widths", 0], 99), "must rise"),
        (edited([*RIDGE[:-2], "recommended"], "best"), "'best' is not among"),
        (edited(["schema", "numeric"], ["a"]), "3 features, but 8 means"),
        (edited(["schema", "levels"], 3), r"got `int`.*schema\.levels"),
        (edited(["threats"], []), "`threats` is empty"),
        (edited([*RIDGE, "fit", "form", "kind"], "network", resigned=True), "'network'.*upgrade"),
        (edited([*RIDGE, "clip"], [0, 1], resigned=True), "`clip`.*upgrade"),
        (edited(["schema", "units"], ["nm"], resigned=True), "`units`.*upgrade"),
        (edited(["schema", "file_format", "skip"], 1, resigned=True), "`skip`.*upgrade"),
        (edited([*TREES, "weights"], [1], resigned=True), "`weights`.*upgrade"),
    ],
    ids=lambda value: value if len(value) < 45 and isinstance(value, str) else "",
)
def test_a_damaged_file_is_named_with_the_cause(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause) as error:
        load(tmp_path, text)
    assert str(error.value).startswith(str(tmp_path / "model.json"))


def paths(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value[:1]):
            yield (*path, key)
            yield from paths(item, (*path, key))


@given(
    st.sampled_from(list(paths(json.loads(TEXT)))),
    st.sampled_from([-7, 10**30, "?", [[], [1]], [[[2.5]]], {"?": 1}]),
)
def test_no_edit_passes(tmp_path_factory, path, value):
    with pytest.raises(ValueError, match=re.escape("model.json")):
        load(tmp_path_factory.getbasetemp(), edited(path, value))


def test_the_file_holds_no_training_row():
    numbers = set(map(float, re.findall(r"-?\d+\.\d+", TEXT)))
    rows = pd.read_csv(SAMPLE / "train.csv").filter(regex=r"^\d")
    # A median may be one cell of a row.
    assert rows.isin(numbers).mean(axis=1).max() < 0.5
