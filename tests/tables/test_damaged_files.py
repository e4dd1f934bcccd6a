"""A damaged or oversized file gives a table or a message with advice, and nothing else."""

import gzip
import random
import re
import zipfile
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

from overparam import read_table
from tests.tables.writers import FILES, X, matlab, y

INSERTED = [*(bytes([byte]) for byte in b'"\n\r\t ,;:#!^-\0\xff'), b"NA", b"1e999", b"9" * 25]


def damage(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, other = (rng.randrange(len(content) + 1) for _ in range(2))
        length, replacement = rng.choice(
            [
                (1, rng.randbytes(1)),
                (rng.randrange(2), rng.choice(INSERTED)),
                (rng.choice([1, 4, 30, len(content)]), b""),
                (0, content[other : other + 40]),
            ]
        )
        content[at : at + length] = replacement
    return content


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", FILES)
def test_a_randomly_damaged_file_gives_a_table_or_advice(name, tmp_path):
    (target, write), path, rng = FILES[name], tmp_path / name, random.Random(0)
    content, messages = write(), []
    for _ in range(12 if name.endswith(".mat") else 25):
        path.write_bytes(damage(content, rng))
        try:
            table = read_table(path, target, missing=rng.choice(["error", "drop", "mean"]))
        except (ValueError, MemoryError) as error:
            messages.append(str(error))
        else:
            assert np.isfinite(table.X).all()
            assert len(table.X) == len(table.y) > 0
    assert messages
    # A library's own message has no second part that says what to do.
    assert [text for text in messages if not re.search(r"(; |\. |, from: ).*[.?=]$", text)] == []


def test_a_byte_that_crashes_the_matlab_reader_is_a_message(tmp_path):
    content = bytearray(matlab(X=X, y=y))
    content[content.index(X.tobytes("F")) - 8] = 0  # the type of the numbers
    (path := tmp_path / "data.mat").write_bytes(content)
    with pytest.raises(ValueError, match="cannot be read as a MATLAB file"):
        read_table(path, "y")


@contextmanager
def room_for(n_bytes):
    """Act as ``ulimit -v`` does."""
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + n_bytes, before[1]))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="needs a limit on the address space")
@pytest.mark.parametrize("name", ["large.csv.gz", "large.npz"])
def test_a_small_file_that_unpacks_beyond_the_limit_is_refused(name, tmp_path):
    path = tmp_path / name
    if name.endswith(".gz"):
        path.write_bytes(gzip.compress(b"0,1,0,1\n" * 2**17) * 2000)
    else:
        with (
            zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
            archive.open("X.npy", "w") as member,
        ):
            np.save(member, np.zeros((2**14, 2**10)))
    refusal = "needs about .* GB of memory but .* is available; save fewer rows or columns"
    with room_for(2**27), pytest.raises(MemoryError, match=f"Reading {name}.* {refusal}"):
        read_table(path, "last")
