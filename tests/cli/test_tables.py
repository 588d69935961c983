from linesvc.cli.tables import print_table


def test_cells_are_literal_and_aligned_by_display_width(capsys):
    print_table(["Name", "Count"], [["[b]:smile:", 1], ["瓷砖", 200]])
    assert capsys.readouterr().out.splitlines() == [
        "Name        Count",
        "[b]:smile:      1",
        "瓷砖          200",
    ]


def test_wide_cells_are_not_truncated(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    print_table(["A", "B"], [["x", "y " * 200 + "z"]], justify="left")
    assert capsys.readouterr().out.splitlines() == ["A  B", "x  " + "y " * 200 + "z"]
