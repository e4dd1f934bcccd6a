"""Whole commands on a console with few characters, into a closed pipe, and short of memory."""

import errno
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from overparam.cli import main
from overparam.cli._app import app

COMMANDS = [command.callback.__name__ for command in app.registered_commands]
TABLE = ["é温.csv", "--target", "λ [/b]", "--norm", "2", "--repeats", "1", "--jobs", "1"]
SIGNALS = ["é温.csv", "--input", "Δu", "--output", "λ [/b]", "--repeats", "1", "--jobs", "1"]
SIMULATE = ["simulate", "latent", "--samples", "20", "--repeats", "1"]


@pytest.fixture
def on_console(tmp_path, monkeypatch):
    """Run the command on streams that refuse what they cannot encode; return status and text."""
    monkeypatch.chdir(tmp_path)
    values = np.random.default_rng(0).standard_normal((40, 3))
    pd.DataFrame(values, columns=["Δu", "°C", "λ [/b]"]).to_csv("é温.csv", index=False)
    # Drawing is the slow part, and prints nothing.
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", _save_an_empty_drawing)

    def run(encoding, *arguments):
        stream = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stream)
            patch.setattr(sys, "stderr", stream)
            with pytest.raises(SystemExit) as stop:
                main(list(arguments))
        return stop.value.code, stream.buffer.getvalue().decode(encoding)

    return run


def _save_an_empty_drawing(_, file, **__):
    file.write("<svg></svg>" if isinstance(file, io.StringIO) else b"<svg></svg>")


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_every_help_prints(on_console, encoding):
    for command in ([], *([name] for name in COMMANDS)):
        status, text = on_console(encoding, *command, "--help")
        assert (status, "Usage" in text, "\\u" in text) == (0, True, False)
        assert "<bool>" not in text


@pytest.mark.parametrize(
    ("encoding", "arguments", "status", "words"),
    [
        ("cp1252", ["sweep", *TABLE], 0, r"é\u6e29.csv"),
        ("ascii", ["audit", *TABLE, "--model", "ridge"], 0, "lambda [/b]"),
        ("cp1252", ["narx", *SIGNALS, "--sizes", "5"], 0, "linf"),
        ("ascii", [*SIMULATE, "--norm", "2", "--noise", "0.1", "--sizes", "5,400"], 0, "l2"),
        ("cp1252", ["gallery", "--list"], 0, "under l2 attacks"),
        ("ascii", ["audit", "é温.csv", "--target", "μ"], 2, "no column 'mu'"),
        ("ascii", ["simulate", "[/μ]"], 2, "'[/mu]'"),
    ],
)
def test_every_command_gives_its_result(on_console, encoding, arguments, status, words):
    result = on_console(encoding, *arguments)
    assert (result[0], words in result[1]) == (status, True), result[1]


def test_json_keeps_every_character_on_any_console(on_console):
    _, text = on_console("ascii", "audit", *TABLE, "--model", "mean", "--json")
    assert json.loads(text[text.index("{") :])["target"] == "λ [/b]"


def test_a_closed_pipe_does_not_stop_the_work():
    reader, writer = os.pipe()
    os.close(reader)
    code = "from overparam.cli._console import *; say('a'); say_table('b', ['c']); note('the end')"
    run = subprocess.run([sys.executable, "-c", code], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (run.returncode, run.stderr.strip()) == (0, b"the end")


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        MemoryError("Unable to allocate 9 GiB for an array"),
        OSError(errno.ENOMEM, "Cannot allocate memory"),
        RuntimeError("can't start new thread"),
        ImportError("libopenblas.so: failed to map segment from shared object"),
    ],
)
def test_a_failed_allocation_gives_a_remedy(cli, monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("overparam.gallery.geometry.run", fail)
    result = cli("gallery", "geometry")
    assert (result.status, "ran out of memory" in result.err) == (2, True)
    assert not any(Path().iterdir())


@pytest.mark.parametrize("given", ["--noise -1.0", "--scaling other", "--n-latent 0"])
def test_a_bad_value_is_named_by_its_flag(cli, given):
    result = cli("simulate", "latent", *given.split())
    assert (result.status, f"{given} is not" in result.err) == (2, True)
