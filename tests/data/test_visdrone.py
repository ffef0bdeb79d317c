import pytest

from mcg.data.dataset import open_dataset
from mcg.errors import UserError
from tests.data.writers import problems, write, write_image


def read(tmp_path, text):
    write_image(tmp_path / "val/images/a.jpg")
    write(tmp_path / "val/annotations/a.txt", text)
    return open_dataset(tmp_path).split("val")[0]


def test_categories(tmp_path):
    sample = read(tmp_path, "1,2,3,4,0,0,0,0\n2,2,3,4,0,11,0,0\n3,2,3,4,1,10,0,0\n4,2,3,4,0,4,0,0")
    assert sample.ignored_xyxy.tolist() == [[1, 2, 4, 6]]
    assert (sample.xyxy.tolist(), sample.labels.tolist()) == ([[3, 2, 6, 6]], [9])
    assert (sample.crowd_xyxy.tolist(), sample.crowd_labels.tolist()) == ([[4, 2, 7, 6]], [3])
    assert problems(tmp_path, "val") == {"others_box": 1}


def test_a_problem_names_its_line_past_rows_that_are_left_out(tmp_path, capsys):
    read(tmp_path, "2,2,3,4,0,11,0,0\n\n1,2,3,4,1,4,0,0\n1,2,3,4,1,5,0,0\n1,2,3,4,1,4,0,0")
    list(open_dataset(tmp_path).split("val"))
    place = tmp_path / "val/annotations/a.txt"
    assert f"its class, kept: 1 (first: {place}:5)" in capsys.readouterr().err


@pytest.mark.parametrize(
    "row",
    [
        "1,2,3,4,1,4,0,0,",
        " 1, 2 ,3,4,1,4,0,0 \r",
        "1.0,2.00,3,4e0,1.0,4.0,0,0",
        "1 2 3 4 1 4 0 0",
        "1\t2\t3\t4\t1\t4\t0\t0",
        "1;2;3;4;1;4;0;0",
        '"1","2","3","4","1","4","0","0"',
        "1,2,3,4,1,4",
        "# flight 7\n,,,,,,,\n1,2,3,4,1,4,0,0",
    ],
)
def test_spellings_of_a_row(tmp_path, row):
    sample = read(tmp_path, row)
    assert (sample.xyxy.tolist(), sample.labels.tolist()) == ([[1, 2, 4, 6]], [3])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"1,2,3,4,1", "5 values"),
        (b"1,5,2,3,4,1,4,0,0", "9 values"),
        (b"1,2,,4,1,4,0,0", "expected a number"),
        (b"#N/A,2,3,4,1,4,0,0", "found '#N/A'"),
        (b"1,2,nan,4,1,4,0,0", "expected a number"),
        (b"1,2,3,4,1,car,0,0", "found 'car'"),
        (b"1,2,3,4,1,12,0,0", "category 12"),
        (b"1,2,3,4,1,4.5,0,0", "category 4.5"),
        (b"\xff", "not UTF-8"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, cause):
    with pytest.raises(UserError, match=rf"a\.txt:3: .*{cause}"):
        read(tmp_path, b"1,2,3,4,1,4,0,0\n\n" + row)
