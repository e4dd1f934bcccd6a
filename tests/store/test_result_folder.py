"""The one rule about overwriting, and tables that come back exactly."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from overparam._options import command_line
from overparam.store import CURVE, Checkpoint, ResultFolder


def result(repeats=2, seed=0):
    table = pd.DataFrame({"repeat": range(repeats), "risk": np.arange(repeats) / 3 + seed})
    return {"settings": {"seed": seed, "repeats": repeats}}, {"curve.csv": table}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.path.iterdir() if path.is_file()}


@pytest.fixture
def saved(tmp_path):
    folder = ResultFolder(tmp_path / "run", CURVE)
    folder.save(*result())
    folder.attach({"curve.svg": "two repeats"})
    return folder


text = st.text("'=+-@1e. \t\r\n,\"aé", max_size=5)


@given(name=text.filter(str.strip), rows=st.lists(st.tuples(text, st.floats()), max_size=4))
def test_any_text_and_number_comes_back_exactly(tmp_path_factory, name, rows):
    table = pd.DataFrame(rows, columns=[name, "number"]).astype({name: str, "number": float})
    folder = ResultFolder(tmp_path_factory.mktemp("tables"), CURVE)
    folder.save({"settings": {}}, {"curve.csv": table})
    pd.testing.assert_frame_equal(folder.read()[1]["curve.csv"], table, check_exact=True)
    folder.save({"settings": {}}, {"curve.csv": table})


def test_written_text_is_no_formula_and_numbers_keep_their_digits(tmp_path):
    names = ["=1+1", "@x", " +a", "-2.5", "ℓ∞", "a\r=b"]
    table = pd.DataFrame({"-name": names, "value": -1 / 3})
    ResultFolder(tmp_path, CURVE).save({"settings": {}}, {"curve.csv": table})
    with (tmp_path / "curve.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'-name", "value"]
    assert [row[0] for row in rows] == ["'=1+1", "'@x", "' +a", "-2.5", "ℓ∞", "a\r=b"]
    assert {float(row[1]) for row in rows} == {-1 / 3}


def test_more_repeats_replace_tables_and_attachments(saved, tmp_path):
    saved.check(["curve.csv", "curve.svg"], {"repeats": 3}, resumable=False)
    fresh = ResultFolder(tmp_path / "fresh", CURVE)
    for folder in (saved, fresh):
        folder.save(*result(3))
        folder.attach({"curve.svg": "three repeats"})
    assert contents(saved) == contents(fresh)


@pytest.mark.parametrize(("other", "words"), [((1, 0), "repeats was 2"), ((2, 1), "seed was 0")])
def test_another_run_is_refused_and_the_advice_works(saved, other, words):
    before, (record, tables) = contents(saved), result(*other)
    with command_line(), pytest.raises(ValueError, match=f"{words}.*with --out.$"):
        saved.check([], record["settings"])
    with pytest.raises(ValueError, match=f"{words}.*overwrite=True"):
        saved.save(record, tables)
    assert contents(saved) == before
    saved.save(record, tables, overwrite=True)
    assert saved.read()[1]["curve.csv"].equals(tables["curve.csv"])
    assert "curve.svg" not in contents(saved)


def test_a_checkpoint_and_a_result_without_one_are_different_runs(saved, tmp_path):
    with pytest.raises(ValueError, match="another run"):
        saved.check([], resumable=True)
    Checkpoint(tmp_path, {})
    with pytest.raises(ValueError, match="another run"):
        ResultFolder(tmp_path, CURVE).check([], resumable=False)


def test_a_users_file_is_never_replaced(saved):
    (saved.path / "curve.png").write_bytes(b"mine")
    with pytest.raises(ValueError, match=r"curve\.png exists"):
        saved.check(["curve.png"])
    with pytest.raises(ValueError, match=r"curve\.png exists"):
        saved.attach({"curve.png": b"ours"})
    saved.save(*result(seed=1), overwrite=True)
    assert contents(saved)["curve.png"] == b"mine"


def test_an_edited_attachment_is_kept_until_it_is_deleted(saved):
    (saved.path / "curve.svg").write_bytes(b"edited")
    saved.save(*result(3))
    with pytest.warns(UserWarning, match="is kept"):
        saved.attach({"curve.svg": "three repeats"})
    assert contents(saved)["curve.svg"] == b"edited"
    (saved.path / "curve.svg").unlink()
    saved.attach({"curve.svg": "three repeats"})
    assert contents(saved)["curve.svg"] == b"three repeats"


def test_an_edited_table_is_refused_until_it_is_moved(saved):
    table = saved.path / "curve.csv"
    table.write_bytes(table.read_bytes().replace(b"\r\n", b"\n"))
    saved.check(["curve.csv"])
    table.write_bytes(table.read_bytes().replace(b"0.0", b"7.0"))
    with pytest.raises(ValueError, match="edits that would be lost; move it"):
        saved.save(*result(3))
    table.rename(saved.path / "mine.csv")
    saved.save(*result(3))


@pytest.mark.parametrize("renames", range(6))
def test_a_save_that_is_cut_short_at_any_step_can_be_repeated(saved, monkeypatch, renames):
    def save():
        saved.save(*result(3))
        saved.attach({"curve.svg": "three repeats"})

    def replace(source, target, steps=iter(range(renames))):  # noqa: B008
        if next(steps, None) is None:
            raise KeyboardInterrupt
        os.replace(source, target)  # noqa: PTH105

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(KeyboardInterrupt):
        save()
    monkeypatch.undo()
    save()
    assert set(contents(saved)) == {"curve.json", "curve.csv", "curve.svg"}
    assert contents(saved)["curve.svg"] == b"three repeats"
    assert len(saved.read()[1]["curve.csv"]) == 3


def test_a_record_cannot_name_files_outside_its_folder(saved):
    record = saved.record()
    record["files"]["../mine.txt"] = []
    (saved.path / "curve.json").write_text(json.dumps(record), encoding="utf-8")
    with pytest.raises(ValueError, match="damaged"):
        saved.read()
