"""The CSV of chosen points, as people save it."""

import pytest

from tracker._trackfile import csv_points
from tracker._trackfile.csv_points import read_points_file

PLAIN = "frame,x,y,name\n0,12.125,3.5,nose\n1200,300.25,4,queue levée\n"


def read(tmp_path, content):
    (tmp_path / "p.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_points_file(tmp_path / "p.csv")


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        "sep=;\n" + PLAIN.replace(",", ";").replace(".", ","),
        "Souris 3,,,\n,,,\n" + PLAIN + ",,,\n\n",
        "# " + PLAIN,
        ',Label, Y (px),X [px],Frame\n1,nose,"3,5","12,125",0\n2,"queue levée",4,"300,25",1200',
        PLAIN.replace("name", "ID"),
        "label,name,x,y,frame\na.tif,nose,12.125,3.5,0.0\na.tif,queue levée,300.25,4,1.2e3\n",
    ],
)
def test_it_is_read_however_it_was_saved(tmp_path, content):
    chosen = read(tmp_path, content)
    assert chosen.points.tolist() == [[12.125, 3.5], [300.25, 4]]
    assert chosen.frames.tolist() == [0, 1200] and chosen.ids.tolist() == [0, 1]
    assert chosen.names == {0: "nose", 1: "queue levée"}


def test_whole_ids_are_kept_and_the_rest_is_optional(tmp_path):
    chosen = read(tmp_path, "title\nid,y,x\n70,1,2\n\n3.0,3,4\n")
    assert chosen.ids.tolist() == [70, 3] and list(chosen.lines) == [3, 5]
    assert chosen.frames is None and chosen.names is None


def test_three_decimals_are_read_where_thousands_would_be_outside_any_frame(tmp_path):
    assert read(tmp_path, "x\ty\n123.456\t7.000\n").points.tolist() == [[123.456, 7]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not a points file: it has no header row of x,y"),
        ("1,2\n3,4\n", "no header row"),
        ("frame,x\n1,2\n", "lacks y"),
        ("x,y\n", "no points"),
        ("frame,x,y,frame\n", "line 1: two columns are named 'frame'"),
        ("x,y,Slice\n1,2,3\n", "line 1: there is a column 'slice', and none named 'frame'"),
        ("frame no,x,y\n1,2,3\n", "'frame no'"),
        ("t,x,y\n1,2,3\n", "'t'"),
        ("x;y\n5;6\n1,234;7\n", "line 3: x is '1,234', where ',' could mark decimals or thousands"),
        ("x,y\n10,5,20,5\n", "line 2: the header has 2 cells, this row 4"),
        (PLAIN + ",1,2,ear\n", "line 4: frame is ''"),
        (PLAIN + "1.5,1,2,ear\n", "line 4: frame is '1.5'"),
        (PLAIN + "1,NaN,2,ear\n", "line 4: x is 'NaN'"),
        (PLAIN + "1200,312.375,7.5,Total\n", "line 4: 'Total' looks like a summary"),
        (PLAIN.encode("cp1252"), "line 3: .* save the file as CSV UTF-8"),
        ('x,y,note\n1,2,"a\n3,4,b\n', "line 2: a quotation mark is never closed"),
        ('x,y,name\n1,2,"a\n3,4,b"\n', "line 2: .* is a quotation mark unpaired"),
        ("id,x,y\n7,1,2\n07,3,4\n", "line 3: id 7 is on line 2 too"),
        ("id,x,y\n7,1,2\n,3,4\n", "line 3: id is empty"),
        ("x,y\n" + "1,2\n" * 4, "line 5: the limit is 3 rows"),
    ],
)
def test_what_could_be_misread_is_refused_with_the_line(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(csv_points, "MAX_QUERIES", 3)
    with pytest.raises(ValueError, match=rf"p\.csv: .*{message}"):
        read(tmp_path, content)
