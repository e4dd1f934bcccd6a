"""What the commands print, on any console and into any pipe."""

import io
import subprocess
import sys

import pytest

from overparam._options import command_line, option
from overparam.cli._console import prepare_streams, say, say_table


@pytest.fixture
def printed(monkeypatch):
    """Return what a call prints on a console with the given encoding."""

    def run(encoding, call, *arguments):
        stream = io.TextIOWrapper(io.BytesIO(), encoding, newline="")
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stream)
            patch.setattr(sys, "stderr", stream)
            prepare_streams()
            call(*arguments)
        return stream.buffer.getvalue().decode(encoding)

    return run


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [
        ("utf-8", "ℓ∞ ≤ 2², é, λ, 温"),
        ("cp1252", r"linf <= 2², é, lambda, \u6e29"),
        ("ascii", r"linf <= 2^2, e, lambda, \u6e29"),
    ],
)
def test_only_what_a_console_lacks_takes_a_plain_form(printed, encoding, expected):
    assert printed(encoding, say, "ℓ∞ ≤ 2², é, λ, 温") == expected + "\n"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "ascii"])
def test_a_table_keeps_its_text_and_its_columns(printed, encoding):
    names = ["[bold]a[/b] :smile:", "ℓ∞", "\x1b[2Jb", "long " * 40 + "name"]
    rows = [[name, "1.5"] for name in names]
    lines = printed(encoding, say_table, ["Model", "Worst\ncase"], rows, "<>").splitlines()
    body = [line for line in lines if line.endswith("1.5")]
    shown = [names[0], "ℓ∞" if encoding == "utf-8" else "linf", r"\x1b[2Jb", names[3]]
    assert [line.removesuffix("1.5").strip() for line in body] == shown
    assert len({len(line) for line in lines if line.endswith(("1.5", "case"))}) == 1


def test_control_characters_are_escaped_and_other_scripts_spaces_are_not(printed):
    text = "温度\u3000差 می\u200cرود"
    assert printed("utf-8", say, f"{text}\r\x9b\u202e") == text + r"\r\x9b\u202e" + "\n"


@pytest.mark.skipif(sys.platform == "win32", reason="uses a Unix shell")
@pytest.mark.parametrize("name", ["y", "a b", "$HOME `id`", 'it\'s "x"', "a\\", "*", ""])
def test_advice_reaches_the_command_as_it_was_meant(name):
    with command_line():
        advice = option("target", name)
    shell = subprocess.run(["sh", "-c", f"printf '%s\\n' {advice}"], capture_output=True, text=True)
    assert shell.stdout.splitlines() == ["--target", name]
