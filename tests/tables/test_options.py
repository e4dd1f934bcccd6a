"""The command's refusals of options, each with its advice followed."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

AUDIT = "audit t.csv --target y --model min-norm --repeats 1"
NARX = "narx t.csv --sizes 2 --repeats 1 --no-attack"
RADII = {"good": "a,1\nb,2%\n", "twice": "a,1\na,2\n", "wide": "a,1,2\nb,1,2\na,1,1\n"}


@pytest.mark.parametrize(
    ("command", "refused", "advice", "followed"),
    [
        (AUDIT, "--norm 0", "or --max-features", "--max-features 1"),
        (AUDIT, "--radius much", "such as 1%", "--radius 1%"),
        (AUDIT, "--drift offset --max-features 1", "give one of them", "--drift offset"),
        (AUDIT, "--freeze a,b,z", "leave at least one out", "--freeze a,b"),
        (AUDIT, "--radii twice.csv", "keep one of its radii", "--radii good.csv"),
        (AUDIT, "--radii wide.csv", "a name and a radius on each row", "--radii good.csv"),
        (NARX, "--input a", "with --output", "--input a --output y"),
        (NARX, "--input y --output y", "name it once", "--output y"),
        (NARX, "--input short --output y", "--last-row", "--input short --output y --last-row 31"),
        (
            NARX,
            "--input a --output y --test-output z",
            "--test-input once for each --input",
            "--input a --output y --test-input b --test-output z",
        ),
        (
            NARX,
            "--input a,b --input b --output y,z",
            "one column for each record",
            "--input a,b --input b,a --output y,z",
        ),
    ],
)
def test_advice_works(cli, command, refused, advice, followed):
    frame = pd.DataFrame(np.random.default_rng(0).random((40, 4)), columns=list("abyz"))
    frame.assign(short=frame["a"][:30] ** 2).to_csv("t.csv", index=False)
    for name, text in RADII.items():
        Path(f"{name}.csv").write_text(text)
    command = [*command.split(), *["--drop", "short"] * (command == AUDIT), "--json"]
    result = cli(*command, *refused.split())
    assert (result.status, advice in " ".join(result.err.split())) == (2, True)
    assert cli(*command, *followed.split()).status == 0
