"""The rows that `predict` and `embed` read: each once and in order, or a refusal with its line."""

import csv
import io
import json
import random
import re
import zipfile

import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from ernie_jax import UserError
from ernie_jax.adapt.sources import rows_of
from ernie_jax.adapt.table import Fields

PARTS = [
    "text",
    "comment",
    "id",
    '"',
    '24"',
    ",",
    ";",
    "|",
    "\t",
    "\n",
    " ",
    "Good value.",
    "好",
    "7",
]


def read(path, content=None, text_field=(), keep=()):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    parts = rows_of(path, Fields("texts", ["text"]), text_field, "utf-8", keep)
    return [row for part in parts for row in part]


def texts_of(*how):
    return [row.texts[0] for row in read(*how)]


def with_csv(path, columns, rng):
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    delimiter = "\t" if path.suffix == ".tsv" else rng.choice(",;") if len(columns) > 1 else ","
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
        writer.writerows([list(columns), *zip(*columns.values(), strict=True)])


def with_arrow(path, columns, rng):
    table = pa.table(columns, pa.schema([(name, pa.string()) for name in columns]))
    if path.suffix in (".csv", ".tsv"):
        options = pa.csv.WriteOptions(delimiter="\t" if path.suffix == ".tsv" else ",")
        pa.csv.write_csv(table, path, options)
    else:
        (pq.write_table if path.suffix == ".parquet" else pa.feather.write_feather)(table, path)


@pytest.mark.parametrize(
    ("write", "suffix"),
    [(with_csv, ".csv"), (with_csv, ".tsv")]
    + [(with_arrow, suffix) for suffix in (".csv", ".tsv", ".parquet", ".feather")],
)
def test_a_written_table_is_read_row_for_row_or_refused(tmp_path, write, suffix):
    rng, path, refused = random.Random(0), tmp_path / f"a{suffix}", 0
    for _ in range(400):
        names, count = rng.sample(["text", "id", "note"], 3), rng.randint(1, 6)
        names = [name for name in names if name == "text" or rng.random() < 0.5]
        columns = {
            name: [
                rng.choice(
                    [name, None, "", *["".join(rng.choices(PARTS, k=rng.randint(1, 4)))] * 5]
                )
                for _ in range(count)
            ]
            for name in names
        }
        write(path, columns, rng)
        try:
            rows = read(path, keep=names)
        except UserError as error:
            assert re.search(r"line \d+: (the quotes here|.* may name the text)", str(error)), (
                columns
            )
            refused += 1
            continue
        found = {name: [row.kept[name] or "" for row in rows] for name in names}
        assert found == {name: [cell or "" for cell in cells] for name, cells in columns.items()}
        assert [row.texts[0] or "" for row in rows] == found["text"]
    assert refused <= (40 if (write, suffix) == (with_csv, ".tsv") else 2 * (write is with_csv))


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", 'text\nLate.\n""\n\nGood.\n', ["Late.", "", "", "Good."]),
        ("a.csv", "id,text\n1,Late.\n\nid,text\n,\n", ["Late.", "text", ""]),
        ("a.csv", "Export, March\n\nid,text\n1,Late.\n", ["Late."]),
        ("a.csv", 'id, text\n1, "Late, again."\n', ["Late, again."]),
        ("a.tsv", 'text\n"Hi," I said\n24"\n', ['"Hi," I said', '24"']),
        ("a.txt", "Late.\n\ntext\n", ["Late.", "", "text"]),
        ("a.jsonl", '{"text": null}\n\n{"text": ""}\n', [None, ""]),
    ],
)
def test_no_row_is_dropped(tmp_path, name, content, expected):
    assert texts_of(tmp_path / name, content) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "notes\nLate.\nreview\nGood.\n", "line 3: 'review'.*line 1.*--text-field"),
        ("a.csv", "no,notes\n1,Late.\n,\n2,review\n3,Good.\n", "line 4: 'review'.*--text-field"),
        ("a.csv", ",notes\n0,review\n1,Good.\n", "line 2: 'review'.*--text-field"),
        ("a.tsv", 'text\nGood.\n"Wide, I hear\nOnly 32"\n', "line 3: the quotes"),
        ("a.tsv", 'id\ttext\na\t"Wide\nb\tOnly 32"\n', "line 2: the quotes"),
        ("a.csv", 'id,text\n1,"Wide\n2,Only 32"\n3,Good.\n', "line 2: the quotes"),
        ("a.csv", 'text\n"Wide" it is\n', "line 2: a line end expected"),
        ("a.txt", "no\tnotes\n1\tLate.\n", "line 1: no 'text' field.*--text-field"),
        ("a.csv", "7,It came late.\n8,Good.\n", "line 1: .*no header.*--text-field 2,"),
        ("a.csv", "Is it late?,question\nWhy?,question\n", "line 1: .*no header"),
    ],
)
def test_a_doubtful_file_is_refused(tmp_path, name, content, message):
    with pytest.raises(UserError, match=f"{name}, {message}"):
        read(tmp_path / name, content)


@pytest.mark.parametrize(
    ("name", "content", "field", "expected"),
    [
        ("a.csv", "notes\nLate.\nreview\nGood.\n", "notes", ["Late.", "review", "Good."]),
        ("a.csv", "A title\nreview\nGood.\n", "review", ["Good."]),
        ("a.csv", "2,It came late.\n8,Good.\n", "2", ["It came late.", "Good."]),
        ("a.txt", "x\tLate, again\nx\tGood\n", "2", ["Late, again", "Good"]),
        ("a.csv", "ticket,text\nA,Late.\n", "2", ["Late."]),
        ("a.csv", "ticket,notes\nA-7,It came late.\nA-8,Good.\n", "2", ["It came late.", "Good."]),
        ("a.csv", "A-7,Good\nA-8,It came very late.\n", "2", ["Good", "It came very late."]),
        ("a.csv", "It came late.,NA\nGood.,4\nBad.,1\n", "1", ["It came late.", "Good.", "Bad."]),
        ("a.csv", "0,1\nA,Late.\n", "1", ["Late."]),
    ],
)
def test_a_name_or_a_number_settles_the_column(tmp_path, name, content, field, expected):
    assert texts_of(tmp_path / name, content, field) == expected


@pytest.mark.parametrize(
    "content",
    [
        "pos,Good\nneg,It came very late.\n",
        "ticket,notes\nA,It came very late.\n",
        "Why?,question\nHow?,question\n",
        "no,What did you think of it?\n1,Late.\n2,Good.\n",
        "2024,text\n5,Late.\n",
    ],
)
def test_a_number_does_not_guess_whether_there_is_a_header(tmp_path, content):
    with pytest.raises(UserError, match="line 1: this may be a header or a row"):
        read(tmp_path / "a.csv", content, "2")
    top, *rows = (line.split(",")[1] for line in content.splitlines())
    assert texts_of(tmp_path / "a.csv", content, top) == rows


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.txt"])
def test_ids_stay_as_written(tmp_path, name):
    ids = ["9" * 40, "-18446744073709551617", "1.5", "1.10", "0.12345678901234567890123", '"007"']
    ids = ["8" * 5000, "-0", *ids]
    rows = [f'{{"id": {id}, "text": "a"}}' for id in ids]
    content = f"[{','.join(rows)}]" if name == "a.json" else "\n".join(rows)
    found = [json.dumps(row.id).strip('"') for row in read(tmp_path / name, content)]
    assert found == [id.strip('"') for id in ids]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_pythons_nan_is_a_missing_value(tmp_path, name):
    rows = [{"text": 'NaN \\" NaN', "age": float("nan")}, {"text": float("nan"), "age": 1}]
    rows[1] |= {"most": float("inf"), "least": -float("inf")}
    content = json.dumps(rows) if name == "a.json" else "\n".join(map(json.dumps, rows))
    assert texts_of(tmp_path / name, content) == [rows[0]["text"], None]


def test_a_column_to_keep_must_exist(tmp_path):
    with pytest.raises(UserError, match=r"no 'tiket' field among \['ticket', 'text'\].*--keep"):
        read(tmp_path / "a.csv", "ticket,text\n1,a\n", keep=["tiket"])


@pytest.mark.parametrize("name", ["a.xlsx", "a.xls", "a.csv"])
def test_a_spreadsheet_gets_advice_that_works(tmp_path, name):
    with zipfile.ZipFile(book := io.BytesIO(), "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    content = bytes.fromhex("d0cf11e0a1b11ae100") if name == "a.xls" else book.getvalue()
    with pytest.raises(UserError, match=f'{name} is a spreadsheet.*"CSV UTF-8"'):
        read(tmp_path / name, content)
