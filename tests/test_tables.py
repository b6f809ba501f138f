"""Files as laboratories save them give the clean file's values, or a message that names the cause."""

import bz2
import datetime
import gzip
import io
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pytest
from shared_data import shared

from likelab.cli.reading.tables import read_columns
from likelab.models.errors import DataError, ModelError

CLEAN = [[1, 2.5], [2, -0.25], [3, 1234.5]]
BODY = "1,2.5\n2,-0.25\n3,1234.5\n"
SPACED = BODY.replace(",", "   ")


@pytest.fixture
def read(tmp_path):
    def read(content, wanted=("x", "y"), **options):
        path = tmp_path / "data.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_columns(str(path), wanted, **options)

    return read


FORMS = {
    "clean": "x,y\n" + BODY,
    "windows": "\ufeff" + ("x,y\n" + BODY).replace("\n", "\r\n"),
    "old mac": ("x,y\n" + BODY).replace("\n", "\r"),
    "tabs": "My run\nx\ty\n" + BODY.replace(",", "\t"),
    "decimal commas": "x; y\n1;2,5\n2;-0,25\n3;1.234,5\n",
    "spaces and decimal commas": "x y\n1 2,5\n2 -0,25\n3 1234,5\n",
    "thousands": 'x,y\n1,2.5\n2,-0.25\n3,"1,234.5"\n',
    "spaced thousands": "x;y\n1;2,5\n2;-0,25\n3;1\u202f234,5\n",
    "titles": "Run 7, second try\n\nOperator,Ann\nGain,10\nx,y\n" + BODY,
    "excel hint": "sep=,\nx,y\n" + BODY,
    "comments": '# a,"b\nx,y\n# note\n' + BODY + "# end\n",
    "names behind #": "# scan 3 of 4\n#  x   y\n#-----\n" + SPACED,
    "units": "x,y\n(s),[m/s2]\n\n" + BODY,
    "bare units": "x,y\n1/min,mol m-3\n" + BODY,
    "no units": "x,y\n-,-\n" + BODY,
    "group names": "input,output\nx,y\n" + BODY,
    "empty rows": "\nx,y\n,\n1,2.5\n \n2,-0.25\n3,1234.5\n,\n,",
    "trailing separators": "x,y,\n" + BODY.replace("\n", ",\n"),
    "trailing separators below": "x,y\n" + BODY.replace("\n", ",\n"),
    "padded and cased": ' X , "Y" \n 1 , "2.5"\n2,-0.25 \n3,1234.5',
    "other columns": ',n,x,n,y\n0,"a,\nb",1,,2.5\n1,run 2,2,,-0.25\n2,c;d,3,,1234.5\n',
    "typography": "x,y\n1,0.25D+01\n2,−.25\n+3,1.2345e3\n",
    "savetxt with commas": "# x y\n" + BODY,
    "savetxt with spaces": "# x, y\n" + SPACED,
    "names behind %": "% Model: beam\n% x y\n" + SPACED,
    "utf-16": ("x\ty\r\n" + BODY.replace(",", "\t")).encode("utf-16"),
    "other encoding in the units": ("x,y\nµs,°C\n" + BODY).encode("cp1252"),
    "footer": "x,y\n" + BODY + "\nSource: book 3,page\nExported by Ann, 3 May, room 4\n",
    "footer between spaces": "x y\n" + SPACED + "End of the data\n",
    "code fence": "```\nx,y\n" + BODY + "```\n",
    "database box": "+---+---+\n| x | y |\n+---+---+\n|1|2.5|\n|2|-0.25|\n|3|1234.5|\n+---+---+\n3 rows in set\n",
    "padded end": "x,y\n" + BODY + "\x85\n\0\0\x1a",
    "tabs after commas": ("x,y\n" + BODY).replace(",", ",\t"),
    "# inside a cell": 'x,y,n\n1,2.5,"a\n# b"\n2,-0.25,"c"\n3,1234.5,d\n',
    "labels that are no summary": "g,x,y\nOH,1,2.5\nSD,2,-0.25\nTX,3,1234.5\n",
    "statistics beside the table": "x,y,,,\n1,2.5,,Mean,412\n2,-0.25,,,\n3,1234.5,,,\n",
    "R's write.table": '"x" "y"\n"1" 1 2.5\n"2" 2 -0.25\n"7" 3 1234.5\n',
    "R's row names, unquoted": "x\ty\nFiat 128\t1\t2.5\nValiant\t2\t-0.25\nVolvo\t3\t1234.5\n",
    "quotes between spaces": 'who x y\n"A B" 1 2.5\nC 2 -0.25\nD 3 1234.5\n',
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
@pytest.mark.filterwarnings("error")
def test_forms_give_the_clean_values(read, content):
    frame = read(content).frame
    assert frame.to_numpy().tolist() == CLEAN
    assert (frame.dtypes == np.float64).all()


@pytest.mark.parametrize(
    ("content", "wanted", "options", "expected"),
    [
        (BODY, ["1", "2"], {}, CLEAN),
        ("A title of some length\n" + SPACED, ["1", "2"], {}, CLEAN),
        ("x,y\ns,V\n" + BODY, ["1", "2"], {}, CLEAN),
        ("450,500\n" + BODY, ["450", "500"], {"header": 1}, CLEAN),
        ("x,450\n" + BODY, ["x", "450"], {}, CLEAN),
        ("x,y\n" + BODY, ["1", "2"], {"header": 0}, CLEAN),
        ("Time (s) Signal (V)\n" + SPACED, ["time (s)", "2"], {}, CLEAN),
        ("2theta,counts\n" + BODY, ["1", "2"], {}, CLEAN),
        ("y,error\n" + BODY, ["1", "2"], {}, CLEAN),
        ("t,T\n" + BODY, ["t", "T"], {}, CLEAN),
        ("y,y\n" + BODY, ["1", "2"], {}, CLEAN),
        ("x:y\n" + BODY.replace(",", ":"), ["x", "y"], {"sep": ":"}, CLEAN),
        (("µ,y\n" + BODY).encode("cp1252"), ["µ", "y"], {"encoding": "cp1252"}, CLEAN),
        ("Gain,10\nname,y\na,1\nb,2\n", ["y"], {}, [[1], [2]]),
        ("name,y\nrun 1,5\nrun 2,6\n", ["y"], {}, [[5], [6]]),
        ("e,d\n1,5\n2,6\n", ["e", "d"], {}, [[1, 5], [2, 6]]),
        ("x,450\n1,5\n2,6\n", ["x", "450"], {}, [[1, 5], [2, 6]]),
        ("1,5\n2,6\n", ["1", "2"], {}, [[1, 5], [2, 6]]),
        ("1,5\n2,6\n", [], {"decimal": ","}, [[1.5], [2.6]]),
        ("body mass\n1,5\n2,6\n", [], {}, [[1.5], [2.6]]),
        ("1.5\n2\n", [], {}, [[1.5], [2]]),
        ("x,y\n1,Yes\n2,no\n", ["y"], {}, [[1], [0]]),
        ("x,y\n7,8\n\nx,y\n" + BODY + "Total,9\n", ["x", "y"], {"lines": ["5-7"]}, CLEAN),
        ("x,y\n1,2.5\n2,bad\n2,-0.25\n3,1234.5", ["x", "y"], {"lines": ["1-2,4", "5-"]}, CLEAN),
        ('"Title\nx,y\n' + BODY, ["1", "2"], {"lines": ["2-"]}, CLEAN),
        ("g,y\nMean,1\nKind,2\n", ["y"], {"lines": ["1-"]}, [[1], [2]]),
        ('"x\n(s)",y\n' + BODY, ["x (s)", "y"], {}, CLEAN),
        ("Date Time y\n1/13/2024 3:05 PM 7\n", ["y"], {}, [[7]]),
        ("0,1\n" + BODY, ["0", "1"], {"header": 1}, CLEAN),
        ("y\nTRUE\nfalse\n", [], {}, [[1], [0]]),
        ("x;y\n1;1,234\n", ["y"], {"decimal": ","}, [[1.234]]),
        ("x;y\n1;1,234\n", ["y"], {"decimal": "."}, [[1234]]),
        ("x;y\n0,5;1,234\n", ["y"], {}, [[1.234]]),
        ("x;y\n0,5;1.234\n", ["y"], {}, [[1234]]),
        ("x\ty\n1\t1.234\n", ["y"], {}, [[1.234]]),
    ],
)
def test_choices_and_options(read, content, wanted, options, expected):
    assert read(content, wanted, **options).frame.to_numpy().tolist() == expected


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("x;y\n1;1,234\n2;5\n", {}, "Line 2.*'1,234'.*--decimal"),
        ("x;y\n1;1.234\n2;5\n", {}, "Line 2.*'1.234'.*--decimal"),
        ("x;y\n1;1,5\n2;2.5\n", {}, "Line 3.*'2.5'.*--decimal"),
        ("1,5\n2,6\n", {"wanted": ["1"]}, "--sep.*--decimal"),
        ("x,y\n1,2.o\n" + BODY, {"drop_missing": True}, "Line 2.*'2.o'"),
        ("x,y\nl.0,O.5\n" + BODY, {}, "Line 2.*'l.0'"),
        ("1.o,2\n" + BODY, {"wanted": ["1"]}, "Line 1.*'1.o'"),
        ("y\n<0.1\n2\n3\n", {"wanted": []}, "Line 2.*'<0.1'"),
        ("g,y\nA,ND\nB,2\nC,3\n", {"wanted": ["2"]}, "Line 2.*'ND'"),
        ("y\nNA\n2\n3\n", {"wanted": []}, "Line 2.*missing"),
        ("x,y\n" + BODY + "Total,9\n", {"wanted": ["y"]}, "line 5: 'Total'.*--lines"),
        ("g,y\nTotal,9\n" + "a,1\n" * 500, {"wanted": ["y"]}, "line 2: 'Total'"),
        ("g,y\n" + "a,1\nb,2\nSubtotal,3\n" * 2, {"wanted": ["y"]}, r"\(4, 7\)"),
        ("g,y\na,1\nb,2\nMin,1\nMax,2\n", {"wanted": ["y"]}, "'Min', 'Max'"),
        ("g x y\na 1 2\nb 2 3\nn = 2\n", {"wanted": ["y"]}, "line 4: 'n'"),
        ("x,y\n" + BODY + "failed,failed\n", {}, "Line 5.*'failed'"),
        ("x,y\n" + BODY + "4,FALSE\n", {}, "Line 5.*'FALSE' stands among numbers"),
        ("x,y\n" + BODY + '4,"5', {}, "Line 5.*quotes"),
        (",0,1\n0,1.5,2.5\n", {"wanted": ["2"]}, "pandas.*--header 1"),
        ("x,y\n15/01/65,1\n25/01/72,2\n", {}, "Line 2.*1965 or 2065"),
        ("x,y\n2024-01-01 10:00:00.1234567,1\n9999-12-31,2\n", {}, "Line 3"),
        ("x,y\n1,12%\n", {}, "'12%'.*without a unit, %"),
        ("x,y\n10:30,1\n", {}, "'10:30'.*seconds"),
        ("x,y\n1,3\n2,<0.1\n", {}, "--censored"),
        ("id,x,y\n#1,2,3\n", {}, "start with #"),
        (BODY, {"lines": ["9-"]}, "past the end"),
        (b"PK\x03\x04", {"sep": ";"}, "--sep.*workbook"),
        ("x,y\n" + BODY + "x,y\n" + BODY, {}, "Line 5.*'x'"),
        ("x,y\n" + BODY + "4,1_0\n", {}, "Line 5.*'1_0'"),
        ("x,y\n" + BODY + "4,inf\n", {}, "Line 5.*finite"),
        ("x,y\n" + BODY + "4,\n", {}, "Line 5.*'y'.*--drop-missing"),
        ("x,y\n" + BODY + "#N/A,4\n", {}, "Line 5.*'x'.*--drop-missing"),
        ("x,y\n" + BODY + "4,1,5\n", {}, "Line 5 has 3 cells"),
        ("x y z\n1 2 3\n4 5\n6 7 8\n", {}, "Line 3 has 2 cells"),
        ('x,y,n\n1,2,"a\n3,4,b\n5,6,c\n', {}, "Line 2.*quotes"),
        ("x,y\n1,\n2,\n", {"drop_missing": True}, "'y' has no values"),
        ("x,why\n" + BODY, {}, "no column 'y'.*'x', 'why'"),
        ("x,y\n" + BODY, {"wanted": []}, "'x', 'y'"),
        ("x,y,y\n1,2,3\n", {}, "columns 2 and 3"),
        ("x,y\n01/02/2024,1\n03/02/2024,2\n", {}, "Line 2.*'01/02/2024'.*--date-order"),
        ("x,y\n2024-02-01,1\n2024-02-30,2\n", {}, "Line 3.*'2024-02-30'"),
        ("x,y\n2024-02-01 10:00Z,1\n2024-02-01 11:00,2\n", {}, "Line 3.*time zone"),
        ("", {}, "no rows"),
        ("x,y\n", {}, "no rows"),
        (("x,y\n" + BODY).encode("utf-16-le"), {}, "no rows|no column"),
        (("µ,y\n" + BODY).encode("cp1252"), {"wanted": ["µ"]}, "no column 'µ'.*--encoding cp1252"),
        ("x,y\n1,–2\n2,3\n".encode("cp1252"), {}, "Line 2.*--encoding"),
        ("x,y,err\n1,2,3\n", {"wanted": ["z"]}, "no column 'z'.*'x', 'y', 'err'"),
        ("Run 12\n" + SPACED, {"wanted": ["2"]}, "Line 1.*'Run'.*--header 1"),
        ("time,450\n" + BODY, {"wanted": ["2"]}, "Line 1.*'time'.*--header 1"),
        ("x,450\n" + BODY, {}, "no column 'y'.*'x', '450'"),
        ("x,y\n" + BODY, {"wanted": ["x,y"]}, "Only --x takes several"),
        ("x,y\n1,2,5\n2,3,5\n", {}, "Line 2 has 3 cells"),
        (b"PK\x03\x04broken", {}, "workbook"),
        (BODY, {"sep": "ab"}, "--sep"),
        (BODY, {"decimal": ";"}, "--decimal"),
        (BODY, {"header": 9}, "--header"),
        (BODY, {"sheet": "1"}, "--sheet"),
        (BODY, {"date_order": "d"}, "--date-order"),
        (BODY, {"encoding": "hex"}, "--encoding"),
        (BODY, {"encoding": "z"}, "--encoding"),
    ],
)
def test_refusals(read, content, options, message):
    with pytest.raises(DataError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    ("first", "second", "options", "expected"),
    [
        ("2024-02-01", "2024/02/13", {}, "2024-02-01"),
        ("01/02/2024", "13/02/2024", {}, "2024-02-01"),
        ("2/1/2024 3:05 PM", "2/13/2024 9:00 AM", {}, "2024-02-01 15:05"),
        ("01.02.24", "03.02.24", {"date_order": "dmy"}, "2024-02-01"),
        ("1 Feb 2024", '"February 13, 2024"', {}, "2024-02-01"),
        ("01-FEB-24", "13-FEB-24", {}, "2024-02-01"),
        ('"Sun, 1st Sept 2024"', "2024-Oct-02", {}, "2024-09-01"),
        ("02/2024", "03/2024", {}, "2024-02-01"),
        ("20240201", "20240213", {"date_order": "ymd"}, "2024-02-01"),
        ("2024-02-01 10:00 GMT", "2024-02-01 11:00 UTC", {}, "2024-02-01 10:00"),
        ("1659-02", "1659-03", {}, "1659-02-01"),
        ("2024-02-01T00:30:00.25+01:00", "2024-07-01T10:00:00Z", {}, "2024-01-31 23:30:00.25"),
    ],
)
def test_dates(read, first, second, options, expected):
    if expected < "1678" and pd.__version__.startswith("2."):
        pytest.skip("pandas 2 parses only the dates that nanoseconds can hold")
    frame = read(f"x,y\n{first},1\n{second},2\n,3\n", drop_missing=True, **options).frame
    assert frame["x"].dtype.kind == "M"
    assert frame.index.tolist() == [2, 3]
    assert frame["x"][2] == pd.Timestamp(expected)


def test_names_lines_and_notes(read):
    table = read('Title\n Time ,Y,n\ns,V,\n1,2,"a\nb"\n\n3,NA,c\n5,6,d\n', ["y", "time", "1"], drop_missing=True)
    assert table.names == {"y": "Y", "time": "Time", "1": "Time"}
    assert table.frame.to_dict() == {"Y": {4: 2, 8: 6}, "Time": {4: 1, 8: 5}}
    assert (list(table.frame), table.frame.index.name) == (["Y", "Time"], "line")
    assert table.notes == (
        "Skipped line 1 above the table, which starts with 'Time | Y | n'.",
        "Skipped line 3 as a row of units: 's | V'.",
        "Dropped 1 of 3 rows for missing values: line 7.",
    )


@pytest.mark.parametrize(
    ("content", "expected", "note"),
    [
        ("x,y\n#0,9\n1,2\n", [2], "line 2 behind a #"),
        ("x,y\n1,2\nEND\n", [2], "line 3 below the table, starting with 'END'"),
        ("x,y\n1,2\n2,3\n,5\n", [2, 3, 5], "give --lines 1-3"),
        ("x,y\n1,20240131\n", [20240131], "--date-order ymd"),
    ],
)
def test_doubts_are_noted(read, content, expected, note):
    table = read(content, ["y"])
    assert table.frame["y"].tolist() == expected
    assert len(table.notes) == 1 and note in table.notes[0]


@pytest.mark.parametrize("lines", ["0-3", "3-2", "-3", "a"])
def test_lines_count_from_1_and_rise(read, lines):
    with pytest.raises(ModelError, match="--lines"):
        read(BODY, lines=[lines])


@pytest.mark.parametrize(("suffix", "pack"), [(".gz", gzip.compress), (".bz2", bz2.compress)])
def test_packed_files(tmp_path, monkeypatch, suffix, pack):
    path, content = tmp_path / f"data.csv{suffix}", pack(FORMS["clean"].encode())
    path.write_bytes(content)
    assert read_columns(str(path), ["x", "y"]).frame.to_numpy().tolist() == CLEAN
    monkeypatch.setattr("likelab.cli.reading.sources.MAX_BYTES", 20)
    with pytest.raises(DataError, match="limit of 20 bytes"):
        read_columns(str(path), ["x", "y"])
    path.write_bytes(content[:12])
    with pytest.raises(DataError, match=r"Cannot read.*ended"):
        read_columns(str(path), ["x", "y"])


def test_unused_columns_are_not_kept_as_cells(read, monkeypatch):
    monkeypatch.setattr("likelab.cli.reading.sources.MAX_BYTES", 2_000_000)
    monkeypatch.setattr("likelab.cli.reading.grids._SAMPLE_ROWS", 5)
    content = ("x,y" + ",z" * 98 + "\n" + (",".join(["1.5"] * 100) + "\n") * 2000).encode()
    tracemalloc.start()
    try:
        assert len(read(content).frame) == 2000
        # As cells, the file takes over 15 times its size.
        assert tracemalloc.get_traced_memory()[1] < 6 * len(content)
    finally:
        tracemalloc.stop()


def test_a_gap_in_a_lone_column_is_noted(read):
    (note,) = read('y\n1\n""\n3\n\n', []).notes
    assert note.startswith("Skipped line 3 as blank")


@pytest.mark.parametrize("mark", ".,")
def test_floats_round_trip(read, mark):
    rng = np.random.default_rng(0)
    values = rng.normal(size=2000) * 10.0 ** rng.integers(-300, 300, size=2000)
    content = "y\n" + "\n".join(map(repr, values.tolist())).replace(".", mark)
    np.testing.assert_array_equal(read(content, []).frame["y"], values)


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(FORMS["windows"].encode())))
    assert read_columns("-", ["x", "y"]).frame.to_numpy().tolist() == CLEAN


def test_absent_file(tmp_path):
    with pytest.raises(DataError, match="Cannot read"):
        read_columns(str(tmp_path / "absent.csv"), ["x"])


@pytest.mark.parametrize("options", [{"sheet": "run"}, {"sheet": "2", "decimal": ","}])
def test_workbook(read, options):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Remarks"])
    sheet = book.create_sheet("Run")
    days = [datetime.datetime(2024, 2, 1), datetime.datetime(2024, 2, 2, 12, 30)]
    for row in [[], ["Title"], [None, "x", "y", "ok"], [None, days[0], 1.234, True], [None, days[1], 5, False]]:
        sheet.append(row)
    book.save(content)
    frame = read(content.getvalue(), ["x", "y", "ok"], **options).frame
    assert frame.to_dict("list") == {"x": days, "y": [1.234, 5], "ok": [1, 0]}
    assert frame.index.tolist() == [4, 5]
    assert read(content.getvalue()).frame["y"].tolist() == [1.234, 5]
    book.active.append([1, 2])
    book.save(content := io.BytesIO())
    with pytest.raises(DataError, match=r"--sheet.*'Run'"):
        read(content.getvalue())


def test_hidden_rows_of_the_chosen_sheet_get_a_note(read):
    book = openpyxl.Workbook()
    book.active.append(["Remarks"])
    book.active.row_dimensions[2].hidden = True
    sheet = book.create_sheet("R & D")
    for row in [["Title"], ["x", "y"], *CLEAN]:
        sheet.append(row)
    sheet.row_dimensions[1].hidden = sheet.row_dimensions[4].hidden = True
    book.save(content := io.BytesIO())
    table = read(content.getvalue())
    assert table.frame.to_numpy().tolist() == CLEAN and "Read line 4, hidden" in table.notes[-1]
    assert "hidden" not in " ".join(read(content.getvalue(), lines=["3,5"]).notes)


@pytest.mark.parametrize("names", ["well,1,2", ",1,2", "well,7,2"])
def test_a_number_that_may_be_a_name_is_never_guessed(read, names):
    content = f"{names}\nA,10.5,20.5\nB,11.5,21.5\n"
    with pytest.raises(DataError, match=r"name or its number.*--header 1"):
        read(content, ["2"])
    table = read(content, ["2"], header=1)
    assert table.frame["2"].tolist() == [20.5, 21.5] and "Column 3 is named '2'" in table.notes[-1]


@pytest.mark.parametrize(
    ("name", "wanted", "count", "first"),
    [
        ("Excel_output.csv", ["x", "y", "sy"], 13, [0.05, 0.35, 0.06]),
        ("PicoScopeData.txt", ["Frequenz", "Kanal A"], 50, [-52.95434967, 2.986236]),
        ("mn_cpmnco3.dat", ["E", "xmu(trans)"], 409, [6339.98, -0.952437]),
        ("kilpisjarvi-summer-temp.csv", ["year", "temp.summer"], 62, [1952, 8.3]),
    ],
)
def test_real_files(name, wanted, count, first):
    for spellings in (wanted, ["1"]):
        frame = read_columns(str(shared(f"files/{name}")), spellings).frame
        assert (len(frame), frame.columns[0]) == (count, wanted[0])
        assert frame.iloc[0].tolist() == first[: len(spellings)]
