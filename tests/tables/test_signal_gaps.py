from overparam import read_columns


def test_blank_row_inside_a_signal_is_named(tmp_path):
    path = tmp_path / "signal.csv"
    path.write_text("u,y\n1,2\n3,4\n,\n5,6\n7,8\n")
    read = read_columns(path, {"Inputs": ["u"]})
    assert str(read.columns["Inputs"]["u"].tolist()) == "[1.0, 3.0, nan, 5.0, 7.0]"
    assert any("follow row 3" in note for note in read.description.notes)
    path.write_text("u,y\n\n1,2\n3,4\n\n")
    assert not any(
        "skipped (" in n for n in read_columns(path, {"Inputs": ["u"]}).description.notes
    )
