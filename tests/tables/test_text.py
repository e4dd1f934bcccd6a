import bz2
import gzip
import lzma
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from overparam import read_table
from overparam.tables import _text, read_columns
from overparam.tables._numbers import Notation, is_missing

NAMES = ["Größe", "y", "T °C"]
VALUES = np.array([[1.5, -2.25, 3], [4.125, 5, -6.5], [0.7, 8e-5, 9], [2, 1.75, 0.5]])


def text(separator=",", decimal=".", names=NAMES, values=VALUES):
    rows = [[repr(value).replace(".", decimal) for value in row] for row in values.tolist()]
    return "".join(separator.join(row) + "\n" for row in ([names] if names else []) + rows)


def labelled(corner):
    labels = [corner, '"a",', '"b, c",', '"007",', '"d",']
    return "".join(
        label + line for label, line in zip(labels, text().splitlines(True), strict=True)
    )


def use_blocks(patch, n_bytes):
    patch.setattr(_text, "_BLOCK_BYTES", n_bytes)
    patch.setattr(_text, "_BLOCK_BYTES_PER_COLUMN", 0)


@pytest.fixture
def save(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


SAVED_AS = {
    "clean": text(),
    "tabs": text("\t"),
    "bars": text("|"),
    "semicolons": text(";"),
    "decimal commas": text(";", ","),
    "tabs and decimal commas": text("\t", ","),
    "quoted decimal commas": '"' + text('","', ",").replace("\n", '"\n"')[:-1],
    "aligned": "  " + text("   ", names=["Größe", "y", '"T °C"']).replace("\n", " \n  "),
    "spaces after commas": text(", "),
    "byte-order mark": text().encode("utf-8-sig"),
    "utf-16": text("\t").encode("utf-16"),
    "windows": text(";", ",").replace("\n", "\r\n").encode("cp1252"),
    "old mac": text().replace("\n", "\r"),
    "titles": "Run 3, Monday\nOperator: Kim\n\n" + text(),
    "padded titles": "Run 3;;\n;;\n" + text(";", ","),
    "metadata": "Instrument,NIR\nSamples,4\n" + text(),
    "sep line": "sep=;\n" + text(";"),
    "units": text().replace("\n", "\n[mm],[kg],[K]\n", 1),
    "blank rows": "\n" + text().replace("\n", "\n\n,,\n"),
    "trailing separators": text().replace("\n", ",\n"),
    "trailing separators below the header": text().replace("\n", ",\n").replace(",\n", "\n", 1),
    "left margin": "," + text().replace("\n", "\n,")[:-1],
    "comments": "# made by hand\n" + text() + "# the end\n",
    "numpy header": "# " + text(),
    "R row names": labelled(""),
    "unnamed index": labelled(","),
    "saved twice by pandas": labelled("Unnamed: 0,"),
    "negatives in brackets": re.sub(r",-([\d.]+)", r",(\1)", text()),
    "trailing minus": re.sub(r";-([\d,]+)", r";\1-", text(";", ",")),
    "code fence": f"```csv\n{text()}```\n",
    "minus sign": text().replace(",-", ",−"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_saved_reads_like_the_clean_one(form, save):
    table = read_table(save(SAVED_AS[form]), " Y ")
    assert table.feature_names == ("Größe", "T °C")
    assert_array_equal(table.X, VALUES[:, [0, 2]])
    assert_array_equal(table.y, VALUES[:, 1])


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_compressed(suffix, module, save):
    path = save(module.compress(text("\t").encode()), f"data.tsv.{suffix}")
    assert_array_equal(read_table(path, "y").y, VALUES[:, 1])


def test_row_names_keep_their_spelling(save):
    assert list(read_table(save(labelled("")), "y").index) == ["a", "b, c", "007", "d"]


@pytest.mark.parametrize("separator", [",", " ", "\t"])
@pytest.mark.parametrize("title", ["", "Measurements\n"])
def test_no_header(separator, title, save):
    table = read_table(save(title + text(separator, names=None)), "last")
    assert_array_equal(table.X, VALUES[:, :2])
    assert table.target_names == ("3",)


def test_numeric_headers(save):
    values = np.random.default_rng(0).random((6, 5))
    counted = save(pd.DataFrame(values).to_csv(index=False))
    assert_array_equal(read_table(counted, 0).y, values[:, 0])
    wavelengths = save(text(names=["900", "902", "904", "906", "908"], values=values))
    with pytest.raises(ValueError, match=r"Row 1 .* header_row=1"):
        read_table(wavelengths, "last")
    assert_array_equal(read_table(wavelengths, 908, header_row=1).X, values[:, :4])
    assert len(read_table(wavelengths, "last", header_row=0).X) == 7


@pytest.mark.parametrize(
    ("content", "option", "settings", "y"),
    [
        ("x;y\n1,234;2,500\n3,100;4,750\n", "decimal=", {"decimal": ","}, [2.5, 4.75]),
        ("x;y\n1.234;2.500\n3.100;4.750\n", "decimal=", {"decimal": ","}, [2500, 4750]),
        ('x,y\n0.5,"1,200"\n1.5,30\n', "decimal=", {"decimal": "."}, [1200, 30]),
        ("1,5 2,5\n3,5 4,25\n", "separator=.space.", {"separator": "space"}, [2.5, 4.25]),
        ("a,b\nx,y\n1,2\n3,5\n", "header_row=2", {"header_row": 2}, [2, 5]),
        ("id,x,y\na,1,2\nb,3,5\nTotal,4,7\n", "last_row=3", {"last_row": 3}, [2, 5]),
        ("x,y\n1,2\n3,5\n4,6\n1,1\nSource: lab\n", "last_row=5", {"last_row": 5}, [2, 5, 6, 1]),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(content, option, settings, y, save):
    with pytest.raises(ValueError, match=option):
        read_table(save(content), "last")
    assert_array_equal(read_table(save(content), "last", **settings).y, y)


@pytest.mark.parametrize("names", [NAMES, ["a", "y", "b"]])
def test_utf16_without_a_mark_needs_its_name(names, save):
    path = save(text(names=names).encode("utf-16-le"))
    with pytest.raises(ValueError, match="encoding='utf-16-le'"):
        read_table(path, "y")
    assert read_table(path, "y", encoding="utf-16-le").feature_names == (names[0], names[2])


def test_encoding_can_be_given(save):
    path = save("масса,y\n1,2\n3,5\n".encode("cp1251"))
    assert read_table(path, "y", encoding="cp1251").feature_names == ("масса",)
    with pytest.raises(ValueError, match="encoding="):
        read_table(path, "y", encoding="utf-8")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("\n \n", "no rows"),
        ("x,y\n", "no rows"),
        (bytes(range(9)) * 40, "not text"),
        ("x,y\n1,2\n3,4,5\n6,7\n8,9\n1,1\n", "Row 3 has 3 fields"),
        ("x,z,y\n1,2,3\n3,4\n6,7,1\n8,9,1\n", "Row 3 has 2 fields"),
        ("x,z,y\n1,2,3\n3,oops,4\n6,7,1\n", "row 3, column 'z' has 'oops'"),
        ("x,z,y\n1,oops,3\n3,2,4\n6,7,1\n", "row 2, column 'z' has 'oops'"),
        ("x,z,y\n1,2,3\n\n3,,4\n6,7,1\n", "row 4, column 'z' has a missing value"),
        ("x,z,y\n1,2,3\n3,inf,4\n6,7,1\n", "row 3, column 'z' has 'inf'"),
        ("x,z,y\n1,2,3\n3,1_0,4\n6,7,1\n", "'1_0'"),
        ("x,z,y\n1,2 kg,3\n3,4 kg,4\n6,7 kg,1\n", "row 2, column 'z' has '2 kg'"),
        ("x,y\n1,low\n3,high\n", "target is text"),
        ("y,x,y\n1,2,3\n4,5,7\n", r"'y \(1\)'"),
        ("name,a,b\nx,1,2\ny,3,5\n", "transpose=True"),
        ("x,yield\n1,2\n3,5\n", "no column 'y'"),
        ("y\n1\n2\n", "No column is left"),
    ],
)
def test_a_flaw_is_reported_with_its_place(content, message, save):
    with pytest.raises(ValueError, match=message):
        read_table(save(content), "y")


def test_quoted_line_breaks_keep_rows_and_their_numbers(save):
    content = 'note,x,y\n"one\ntwo",1,2\nthree,3,5\nfour,4,\n'
    with pytest.raises(ValueError, match="row 5, column 'y'"):
        read_table(save(content), "y")
    assert_array_equal(read_table(save(content), "y", missing="drop").y, [2, 5])


@pytest.mark.parametrize("header", ["gene,s1,s2,s3,s4\n", ",s1,s2,s3,s4\n", "s1,s2,s3,s4\n", ""])
def test_features_in_rows(header, save):
    lines = text(names=None, values=VALUES.T).splitlines(True)
    rows = "".join(f"{name},{line}" for name, line in zip(NAMES, lines, strict=True))
    table = read_table(save(header + rows), "y", transpose=True)
    assert table.feature_names == ("Größe", "T °C")
    assert_array_equal(table.X, VALUES[:, [0, 2]])
    assert list(table.index) == (["s1", "s2", "s3", "s4"] if header else ["1", "2", "3", "4"])


def test_spectra_in_rows_with_the_target_in_a_second_file(save):
    spectra = np.random.default_rng(0).random((10, 3))
    path = save(pd.DataFrame(spectra, range(900, 920, 2), list("abc")).rename_axis("nm").to_csv())
    table = read_table(path, target_file=save("id,y\nc,3\na,1\nb,2\n", "y.csv"), transpose=True)
    assert_array_equal(table.X, spectra.T)
    assert_array_equal(table.y, [1, 2, 3])
    assert table.feature_names[0] == "900"


def test_named_columns_may_end_early_and_have_gaps(save):
    path = save("u1,y1,u2,note\n1,2,3,a\n4,,6,\n7,8,,\n")
    read = read_columns(path, {"Inputs": ["U2,u1"]})
    assert {k: list(v) for k, v in read.columns["Inputs"].items()} == {
        "u2": [3, 6],
        "u1": [1, 4, 7],
    }
    assert list(read.description.ignored) == ["y1", "note"]
    assert_array_equal(read_columns(path, {"y": ["y1"]}).columns["y"]["y1"], [2, np.nan, 8])


@settings(max_examples=250)
@given(
    seed=st.integers(0, 2**32),
    shape=st.tuples(st.integers(2, 40), st.integers(2, 45)),
    notation=st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", ","), (" ", ".")]),
    whole=st.booleans(),
    header=st.booleans(),
    index=st.booleans(),
    words=st.booleans(),
    title=st.sampled_from(["", "Results\n", "Results of May\n\n"]),
    gaps=st.booleans(),
    block=st.sampled_from([300, 2000, 10**6]),
)
def test_what_pandas_writes_reads_back_exactly(
    tmp_path_factory, seed, shape, notation, whole, header, index, words, title, gaps, block
):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=shape) * 10.0 ** rng.integers(-3, 6, size=shape[1])
    values = rng.integers(-50, 50, size=shape).astype(float) if whole else values
    if gaps and shape[0] > 5:
        values[rng.integers(shape[0], size=2), rng.integers(shape[1], size=2)] = np.nan
    frame = pd.DataFrame(values).add_prefix("x")
    if words:
        frame.insert(
            rng.integers(shape[1]), "kind", rng.choice(["a, b.", "c;d", 'e "f"'], shape[0])
        )
    separator, decimal = notation
    content = frame.to_csv(
        sep=separator,
        decimal=decimal,
        header=header,
        index=index and header,
        index_label=False if separator == " " else None,
        na_rep="NA",
        float_format="%.0f" if whole else None,
    )
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_text((title if header else "") + content)
    with pytest.MonkeyPatch.context() as patch:
        use_blocks(patch, block)
        table = read_table(path, "last", missing="drop")
    assert_array_equal(np.column_stack([table.X, table.y]), values[~np.isnan(values).any(axis=1)])


@pytest.mark.parametrize("mark", ['"', '"open'])
def test_stray_quotation_marks_do_not_swallow_rows(mark, save):
    rows = [f"{mark if row in (2, 5) else 'lab'},{row},{row * row}\n" for row in range(9)]
    with pytest.raises(ValueError, match="quotation mark in row 4"):
        read_table(save("site,x,y\n" + "".join(rows)), "y")


@pytest.mark.parametrize("row", ["ND,ND,ND", "#DIV/0!,,"])
def test_a_failed_first_sample_is_not_taken_for_units(row, save):
    with pytest.raises(ValueError, match="row 2, column 'Größe'"):
        read_table(save(text().replace("\n", f"\n{row}\n", 1)), "y")


ROWS = np.random.default_rng(0).random((9, 5)).round(2)


@pytest.mark.parametrize("names", [None, list("abcde")])
@pytest.mark.parametrize(
    "row",
    [
        "<LOD,<LOD,<LOD,0.3,1.2",
        "ND,BDL,<0.01,trace,n.a.",
        "low,high,mid,0.3,0.2",
        "pending,pending,pending,pending,pending",
        "None,None,None,None,None",
        "failed,,,,",
        "sample lost,,,,",
        "<LOD,spilled,oops,late,bad",
        "<LOD,<LOD,<LOD,300,1200",
        "below LOD,low,low,BLD,high",
        ">ULOQ,sat.,sat.,OVER,OVER",
        "oops,NA,NA,NA,late",
    ],
)
def test_a_first_row_with_words_is_reported_like_any_other(row, names, save):
    header = "a,b,c,d,e\n" if names else ""
    path = save(f"{header}{row}\n{text(names=None, values=ROWS)}")
    place = "row 2, column 'a'" if names else "row 1, column '1'"
    with pytest.raises(ValueError, match=f"{place} has '{row.split(',')[0]}'"):
        read_table(path, "last")
    table = read_table(path, "last", missing="drop")
    assert_array_equal(table.y, ROWS[:, -1])
    assert "Dropped 1 row" in str(table)


@pytest.mark.parametrize("cells", ["lost,,,,", "the,vial,was,too,small", ",,,,"])
def test_a_first_row_labelled_like_the_others_is_data(cells, save):
    rows = [cells, *text(names=None, values=ROWS).split()]
    with pytest.raises(ValueError, match="row 1, column '2' has"):
        read_table(save("".join(f"s{n},{row}\n" for n, row in enumerate(rows))), "last")


@pytest.mark.parametrize("labels", [["L-1", "L-10", "L-2", "L-7"], ["C", "north", "D", "east"]])
@pytest.mark.parametrize("cell", ["about 1.25", "inf"])
def test_a_label_that_looks_like_a_unit_does_not_hide_its_row(labels, cell, save):
    rows = map("{},{}\n".format, labels, [cell, 10.25, 2.5, 7.75])
    with pytest.raises(ValueError, match=f"row 2.*column 'y' has '{cell}'"):
        read_columns(save("line,y\n" + "".join(rows)), {"Target": ["y"]})


@pytest.mark.parametrize(("separator", "decimal"), [(",", "."), (";", ",")])
def test_every_digit_counts(separator, decimal, save):
    cells = ["0.000000000012345678", "0.1234567890123456789", "123456789.123456789", "4.9e-324"]
    rows = "".join(
        f"{cell.replace('.', decimal)}{separator}{n % 2}\n" for n, cell in enumerate(cells)
    )
    table = read_table(save(f"y{separator}x\n{rows}"), "y")
    assert table.y.tolist() == list(map(float, cells))


@pytest.mark.parametrize("start", [10**18, 10**19, 10**24])
def test_long_identifiers_stay_apart(start, save):
    features = save("id,x\n" + "".join(f"{start + n},{n / 4}\n" for n in (3, 1, 2, 7)))
    targets = save("id,y\n" + "".join(f"{start + n},{n}.5\n" for n in (7, 2, 3, 1)), "y.csv")
    assert read_table(features, "y", target_file=targets).y.tolist() == [3.5, 1.5, 2.5, 7.5]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_only_accent_may_come_late(encoding, save):
    path = save(("x,y,site\n" + "1.5,2,Oslo\n" * 5000 + "2.5,3,Malmö\n").encode(encoding))
    assert read_table(path, "y", one_hot="site").feature_names[1] == "site=Malmö"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32"])
@pytest.mark.parametrize("content", ["1.5\n", "%\n1.\n?\n$3\n", "ÅÄÖ ± #\n5% $3 .\n", "naïve;#\n"])
def test_text_that_is_no_prose_is_decoded(content, encoding):
    assert _text.as_utf8(content.encode(encoding), None) == content.encode()


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\x1a\ufeff")))
def test_utf8_is_never_taken_for_another_encoding(content):
    data = f"{content}\n".encode()
    assert _text.as_utf8(data, None) == data


@pytest.mark.parametrize(("separator", "decimal"), [(",", "."), (";", ","), (" ", ".")])
@pytest.mark.parametrize("flaw", [None, "NA", "<LOD", "True"])
@pytest.mark.parametrize("label", ["s{}", '"s{}, a; b"'])
def test_a_wide_table_is_read_like_a_narrow_one(separator, decimal, flaw, label, save, monkeypatch):
    monkeypatch.setattr(_text, "_STACKED_CELLS", 1500)
    values = np.random.default_rng(0).normal(size=(7, 600))
    rows = [[repr(value).replace(".", decimal) for value in row] for row in values.tolist()]
    rows[4][300] = flaw or rows[4][300]
    lines = [["name", *(f"x{column}" for column in range(600)), "site"]]
    lines += [[label.format(number), *row, "north"] for number, row in enumerate(rows)]
    path = save("".join(separator.join(line) + "\n" for line in lines))
    table = read_table(path, "x0", index="name", missing="mean")
    values[4, 300] = np.nan if flaw else values[4, 300]
    assert_array_equal(np.c_[table.y, table.X_raw], values)
    assert table.index[6] == label.format(6).strip('"')
    if flaw:
        with pytest.raises(ValueError, match="row 6, column 'x300'"):
            read_table(path, "x0")


def test_a_header_that_is_data_can_be_disowned(save):
    path = save(f"the,vial,was,too,small\n{text(names=None, values=ROWS)}")
    with pytest.raises(ValueError, match="header_row=0"):
        read_table(path, 5)
    assert_array_equal(read_table(path, 5, header_row=0, missing="drop").y, ROWS[:, -1])


def test_a_column_mostly_below_the_detection_limit_is_still_numeric(save):
    rows = [f"{row},{row / 7 if row % 3 == 0 else '<LOD'},{row % 4}\n" for row in range(12)]
    with pytest.raises(ValueError, match="row 3, column 'lead' has '<LOD'"):
        read_table(save("x,lead,y\n" + "".join(rows)), "y")


def test_zero_bytes_are_reported(save):
    with pytest.raises(ValueError, match="Row 62 has a zero byte"):
        read_table(save(text(values=np.tile(VALUES, (15, 1))) + "\0\0\0"), "y")


def test_every_level_of_a_pandas_index_is_left_out(save):
    frame = pd.DataFrame(VALUES, pd.MultiIndex.from_product([[0, 1]] * 2), NAMES)
    table = read_table(save(frame.to_csv()), "y")
    assert_array_equal(table.X, VALUES[:, [0, 2]])
    assert list(table.index) == ["0 0", "0 1", "1 0", "1 1"]


@pytest.mark.parametrize("last", ["7", "word"])
@pytest.mark.parametrize("separator", [",", " "])
def test_a_short_row_is_found_in_any_block(last, separator, save, monkeypatch):
    use_blocks(monkeypatch, 200)
    rows = [["x", "y", "z"], *([str(row / 8), str(row % 7), last] for row in range(99))]
    del rows[70][2]
    path = save("".join(separator.join(row) + "\n" for row in rows))
    with pytest.raises(ValueError, match="Row 71 has 2 fields"):
        read_table(path, "y")
    assert_array_equal(read_table(path, "y", first_row=31, last_row=70).y, np.arange(29, 69) % 7)


@settings(max_examples=500)
@given(
    st.lists(
        st.sampled_from([*"12.,-−+eE _?x'()", "1.5", "inf", "NaN", "#N/A", "<na>", "Null"]),
        max_size=5,
    ),
    st.sampled_from([Notation(), Notation(","), Notation(".", certain=True)]),
)
def test_cells_mean_the_same_together_as_alone(parts, notation):
    for cells in (["".join(parts)], ["word", "".join(parts)]):
        values, gaps = notation.parse_all(cells)
        assert_array_equal(values, [notation.parse(cell) for cell in cells])
        assert_array_equal(gaps, [is_missing(cell) for cell in cells])
