"""Only what is needed of a file is read. Memory is measured by what Python allocates, so nothing is timed."""

import json
import tracemalloc

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from samples import CLASSES, write_folder

from thawtune import Data, InputError
from thawtune.trainables.data.sources import cells, label_files, lister, table, tables
from thawtune.trainables.data.sources.lister import list_data


@pytest.fixture
def rows(tmp_path):
    write_folder(tmp_path, 50)
    return [(f"{name}/{number:03}.png", name) for name in CLASSES for number in range(50)]


def listed_within(megabytes, path):
    tracemalloc.start()
    try:
        return list_data(Data(path=path))
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < megabytes * 10**6


def test_a_stray_cell_in_a_workbooks_last_column_widens_no_row(tmp_path, rows):
    book = openpyxl.Workbook()
    for row in [("path", "label"), *rows]:
        book.active.append(row)
    book.active["XFD1"] = "checked"
    book.save(tmp_path / "labels.xlsx")
    assert len(listed_within(8, tmp_path / "labels.xlsx").entries) == 150


@pytest.mark.matrix
@pytest.mark.parametrize("header", [[("path", "label")], []])
def test_empty_columns_take_no_room(tmp_path, rows, header):
    (tmp_path / "labels.csv").write_text(
        "".join(",".join(row) + "," * 20_000 + "\n" for row in header + rows)
    )
    assert len(listed_within(15, tmp_path / "labels.csv").entries) == 150


def test_a_long_parquet_file_about_other_images_is_not_read_whole(tmp_path, rows, monkeypatch):
    monkeypatch.setattr(tables, "_TRIED_ROWS", 1000)
    monkeypatch.setattr(label_files, "_ALWAYS_READ_CELLS", 1000)
    paths = [f"{number}.jpg" for number in range(500_000)]
    pyarrow.parquet.write_table(pyarrow.table({"path": paths, "label": paths}), tmp_path / "labels.parquet")
    assert len(listed_within(10, tmp_path).entries) == 150
    with pytest.raises(InputError, match="is not in"):
        listed_within(10, tmp_path / "labels.parquet")


@pytest.mark.parametrize("has_names", [False, True])
def test_large_embeddings_beside_class_folders_are_not_parsed(tmp_path, rows, monkeypatch, has_names):
    monkeypatch.setattr(label_files, "_ALWAYS_READ_BYTES", 10**6)
    vectors = {path if has_names else str(n): [0.123456] * 10_000 for n, (path, _) in enumerate(rows)}
    (tmp_path / "embeddings.json").write_text(json.dumps(vectors))
    listing = listed_within(20, tmp_path)
    assert len(listing.entries) == 150 and "embeddings.json has over" in listing.warnings[0]


def test_a_large_file_of_labels_is_read_whatever_its_name(tmp_path, rows, monkeypatch):
    monkeypatch.setattr(label_files, "_ALWAYS_READ_BYTES", 100)
    (tmp_path / "export.json").write_text(json.dumps({path: "ab"[n % 2] for n, (path, _) in enumerate(rows)}))
    with pytest.raises(InputError, match="gives the images other labels"):
        list_data(Data(path=tmp_path))


def test_too_many_cells_and_too_little_memory_each_give_one_error(tmp_path, rows, monkeypatch):
    (tmp_path / "labels.csv").write_text("\n".join(map(",".join, [("path", "label"), *rows])))
    monkeypatch.setattr(table, "MAX_CELLS", 200)
    with pytest.raises(InputError, match="a table may have 200 cells"):
        list_data(Data(path=tmp_path / "labels.csv"))
    monkeypatch.setattr(lister, "_list_all", lambda *arguments: bytes(2**60))
    with pytest.raises(InputError, match="more memory than this process may have"):
        list_data(Data(path=tmp_path))


def test_ten_million_digits_and_a_letter_are_no_number():
    """With a pattern that backtracks, this would take days."""
    assert not cells.is_number("1" * 10**7 + "x")


def test_a_million_escaped_quotes_without_an_end_are_no_list():
    assert cells.listed_items("['" + "\\'" * 10**6 + "]") is None
