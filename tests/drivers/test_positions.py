import pytest
from pydantic import ValidationError

from drivers.motion.positions import Grid, read_positions


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (path := tmp_path / "slots.csv").write_bytes(text.encode(encoding))
        return read_positions(path)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "slot,x_mm,y_mm\nempty,1.5,2\n007,3,-4.25\n",
        "\ufeffSlot;X (mm);Y (mm)\r\nempty;1,5;2\r\n;;\r\n007;3;-4,25\r\n",
        'Plate 3\n\ny_mm\tnote\tSLOT\tx_mm\t\n2\t"a, b"\t empty \t1.5\t\n-4.25\t\t007\t3',
    ],
)
def test_files_as_people_save_them(read, text):
    assert read(text) == {"empty": (1.5, 2), "007": (3, -4.25)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("slot,x_um,y_um\na,1,2", "header with the columns slot, x_mm, y_mm"),
        ("slot,x_mm,y_mm\na,1,2\na,3,4", "line 3 needs a slot name of its own"),
        ("slot,x_mm,y_mm\na,1,5,2,5", "line 2 has more values"),
        ("slot,x_mm,y_mm\n\na,1", "line 3 has ''"),
        ("slot,x_mm,y_mm\na,nan,2", "line 2 has 'nan'"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_another_encoding_is_refused_with_the_remedy(read):
    with pytest.raises(ValueError, match="CSV UTF-8"):
        read("slot,x_mm,y_mm\na,1,2", "utf-16")


def test_a_single_row_is_a_grid():
    grid = Grid(rows=1, columns=3, first_mm=(0, 1), row_end_mm=(4, 1), column_end_mm=(0, 1))
    assert grid.positions_mm() == {"A1": (0, 1), "A2": (2, 1), "A3": (4, 1)}


@pytest.mark.parametrize("column_end_mm", [(0, 0), (8, 0.1)])
def test_corners_that_span_no_grid_are_refused(column_end_mm):
    with pytest.raises(ValidationError, match="corners"):
        Grid(rows=2, columns=2, first_mm=(0, 0), row_end_mm=(4, 0), column_end_mm=column_end_mm)
