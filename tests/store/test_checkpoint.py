import errno
import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from overparam.store import Checkpoint
from overparam.store._checkpoint import describe_change

SETTINGS = {"seed": 0, "source": {"kind": "columns", "digest": "abc"}, "sizes": [(10, 2), (10, 4)]}
json_values = st.recursive(
    st.floats() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=6,
)


@given(key=st.text(max_size=12), value=json_values)
def test_any_piece_comes_back_exactly(tmp_path_factory, key, value):
    folder = tmp_path_factory.mktemp("pieces")
    assert Checkpoint(folder, SETTINGS).get(key) is None
    Checkpoint(folder, SETTINGS).put(key, value)
    assert json.dumps(Checkpoint(folder, SETTINGS).get(key)) == json.dumps(value)


@given(old=json_values, new=json_values)
def test_a_change_is_named_exactly_when_there_is_one(old, new):
    assert not describe_change(old, json.loads(json.dumps(old)))
    assert describe_change(old, new) or old == new or json.dumps(old) == json.dumps(new)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"source": {"kind": "columns", "digest": "xyz"}}, "source digest was 'abc'"),
        ({"sizes": [(10, 2), (10, 5)]}, r"sizes\[1\]\[1\] was 4"),
        ({"alpha": 1.0}, "alpha was None"),
    ],
)
def test_other_settings_are_refused(tmp_path, change, words):
    Checkpoint(tmp_path, SETTINGS).put("0", [1])
    with pytest.raises(ValueError, match=words):
        Checkpoint(tmp_path, SETTINGS | change)
    assert Checkpoint(tmp_path, SETTINGS).get("0") == [1]


def test_the_users_files_are_left_alone(tmp_path):
    (tmp_path / "settings.json").write_text("mine")
    Checkpoint(tmp_path, SETTINGS).put("../settings", 1)
    assert (tmp_path / "settings.json").read_text() == "mine"
    assert {path.name for path in tmp_path.iterdir()} == {"settings.json", "overparam-checkpoint"}
    with pytest.raises(ValueError, match="name a folder"):
        Checkpoint(tmp_path / "settings.json", SETTINGS)


def test_pieces_without_their_settings_are_not_trusted(tmp_path):
    Checkpoint(tmp_path, SETTINGS).put("0", [1])
    (tmp_path / "overparam-checkpoint" / "settings.json").unlink()
    with pytest.raises(ValueError, match="damaged"):
        Checkpoint(tmp_path, SETTINGS)


def test_a_truncated_piece_counts_as_unfinished(tmp_path):
    checkpoint = Checkpoint(tmp_path, SETTINGS)
    checkpoint.put("0", [1.5, 2.5])
    os.truncate(next(tmp_path.rglob("piece-*")), 5)
    assert checkpoint.get("0") is None


def test_a_full_disk_keeps_the_old_piece_and_leaves_no_litter(tmp_path, monkeypatch):
    checkpoint = Checkpoint(tmp_path, SETTINGS)
    checkpoint.put("0", [1])
    before = set(tmp_path.rglob("*"))

    def write_half(path, text, **_):
        path.write_bytes(text[:2].encode())
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_text", write_half)
    with pytest.raises(OSError, match=r"No space left.*make room"):
        checkpoint.put("0", [2, 3])
    assert checkpoint.get("0") == [1]
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("existing", ["", "overparam-checkpoint"])
def test_an_empty_folder_works_where_a_rename_replaces_nothing(tmp_path, monkeypatch, existing):
    def rename_as_on_windows(source, target):
        if target.exists():
            raise FileExistsError(errno.EEXIST, "Cannot create a file that already exists")
        return source.replace(target)

    monkeypatch.setattr(Path, "rename", rename_as_on_windows)
    (tmp_path / existing).mkdir(exist_ok=True)
    Checkpoint(tmp_path, SETTINGS).put("0", [1])
    assert Checkpoint(tmp_path, SETTINGS).get("0") == [1]
    assert not list(tmp_path.rglob("*.partial"))


def test_of_two_jobs_that_start_together_one_is_refused(tmp_path, monkeypatch):
    def let_a_rival_in(_):
        monkeypatch.undo()
        Checkpoint(tmp_path, {"seed": 1})

    monkeypatch.setattr("os.fsync", let_a_rival_in)
    with pytest.raises(ValueError, match="seed was 1 and is now 0"):
        Checkpoint(tmp_path, {"seed": 0})
    assert [path.name for path in tmp_path.iterdir()] == ["overparam-checkpoint"]
