"""Tables, JSON arrays, WikiExtractor's output and BERT's layout."""

import csv
import gzip
import io
import json
from collections import Counter

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import ernie_jax
from ernie_jax import UserError
from ernie_jax.corpus.build import readers
from ernie_jax.corpus.build.inputs import find_inputs
from ernie_jax.io import lines
from ernie_jax.io.tables import json_rows
from ernie_jax.io.tables.columns import Column
from ernie_jax.io.tables.formats import read_rows
from tests import texts
from tests.corpus.test_prepare import contents, stored_documents
from tests.corpus.test_readers import read

ROWS = [
    {"id": 1, "title": "Tea", "text": 'Café, "one"; a\ttab.\n\nMore.'},
    {"id": 2, "title": "茶", "text": '"Two," of 5" each.'},
]
EXPECTED = [(row["title"], row["text"]) for row in ROWS]


def delimited(rows=ROWS, delimiter=",", **options):
    writer = csv.DictWriter(out := io.StringIO(), rows[0], delimiter=delimiter, **options)
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


def binary(write, rows=ROWS, **options):
    write(pa.Table.from_pylist(rows), out := io.BytesIO(), **options)
    return out.getvalue()


def stream(table, out):
    with pa.ipc.new_stream(out, table.schema) as writer:
        writer.write_table(table)


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def save_to_disk(folder, rows):
    name = "data-00000-of-00001.arrow"
    put(folder / name, binary(stream, rows))
    put(folder / "state.json", json.dumps({"_data_files": [{"filename": name}]}, indent=2))
    put(folder / "dataset_info.json", json.dumps({"description": ""}, indent=2))


FILES = {
    "a.csv": delimited(),
    "A B.CSV.GZ": gzip.compress(delimited().encode("utf-8-sig")),
    "semicolons.csv": "Export, March\nid\n;;\n" + delimited(delimiter=";") + ";;\n\n",
    "titled.csv": "Article\n" + delimited().replace("id,title,text", "ID, Title ,\u200bTEXT"),
    "tabs.csv": delimited(delimiter="\t"),
    "a.tsv": delimited(delimiter="\t", quoting=csv.QUOTE_ALL),
    "a.json": json.dumps(ROWS),
    "pretty.json.gz": gzip.compress(json.dumps(ROWS, indent=2).encode("utf-8-sig")),
    "array.jsonl": json.dumps(ROWS),
    "array.txt": json.dumps(ROWS, indent=1),
    "objects.json": "\n".join(json.dumps(row, indent=1) for row in ROWS),
    "a.parquet": binary(pq.write_table, row_group_size=1),
    "a.parquet.gzip": binary(pq.write_table, compression="gzip"),
    "a.arrow": binary(stream),
    "a.arrow.gz": gzip.compress(binary(stream)),
    "a.feather": binary(pa.feather.write_feather),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_documents(tmp_path, name):
    assert read(put(tmp_path / name, FILES[name])) == EXPECTED


def test_formats_give_the_same_corpus(corpus, documents, tmp_path):
    rows = [{"title": d.title, "text": d.text} for d in documents[:20]]
    sources = [
        texts.write_json_lines(tmp_path / "a.jsonl", documents[:20]),
        put(tmp_path / "a.csv", delimited(rows).replace(" ", "\xa0")),
        put(tmp_path / "a.parquet", binary(pq.write_table, rows)),
    ]
    made = [ernie_jax.prepare(s, f"{s}-out", tokenizer=corpus.folder, quiet=True) for s in sources]
    assert contents(made[0].folder) == contents(made[1].folder) == contents(made[2].folder)


@pytest.mark.parametrize(
    "cells",
    [
        ['"Hello," she said.', 'A 5" cup', '"All of it."'],
        ['"Never closed', "plain"],
        ['"Opens here', "plain", 'closes there"'],
    ],
)
def test_stray_quotes_between_tabs_are_text(tmp_path, cells):
    path = put(tmp_path / "a.tsv", "id\ttext\n0\tfirst\n" + "".join(f"1\t{c}\n" for c in cells))
    assert [text for _, text in read(path)] == ["first", *cells]


def test_doubled_quotes_mark_a_quoted_file(tmp_path):
    path = put(tmp_path / "a.tsv", 'id\ttext\n1\t"A 5"" cup"\n2\t"One\ntwo\tthree"\n')
    assert [text for _, text in read(path)] == ['A 5" cup', "One\ntwo\tthree"]


def test_a_single_column_keeps_its_commas(tmp_path):
    path = put(tmp_path / "a.csv", 'Text\nOne, two\n"Three,\nfour"\n')
    assert [text for _, text in read(path)] == ["One, two", "Three,\nfour"]


def test_rows_come_with_their_first_line(tmp_path):
    path = put(tmp_path / "a.csv", "A title\n" + delimited())
    columns = [Column(("id",)), Column(("label",), required=False)]
    assert list(read_rows(path, columns)) == [
        (f"{path}, line 3", ["1", None]),
        (f"{path}, line 6", ["2", None]),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "Tickets\nq;a\nx;y\n", r"line 2: no 'text' .*\['q', 'a'\].*--text-field"),
        ("a.csv", "id,type,review\n1,article,Good\n", r"line 1: .*\['id', 'type', 'review'\]"),
        ("a.csv", "body,content\nx,y\n", "'body' or 'content' could be.*--text-field"),
        ("a.csv", "text,text\nx,y\n", "'text' or 'text' could be"),
        ("a.csv", 'id,text\n1,"a\nb"\n2,c,d\n', "line 4: 3 cells under 2"),
        ("a.csv", 'id,text\n1,"a\n2,b\n3,c\n', "quote left open on line 2"),
        ("a.tsv", b"id\ttext\n1\tcaf\xe9\n", "line 2: not utf-8"),
        ("a.json", '[\n{"text": "a"},\n{"text":\n b}]', "line 4: not JSON"),
        ("a.json", '[{"text": "a"},\n{"text": "b"}', "line 2: expected ',' or ']'"),
        ("a.json", '[{"text": "a"},', "line 1: not JSON"),
        ("a.json", '[{"text": "\\ud800"}]', "line 1: not JSON"),
        ("a.json", '["a"]\n["b"]', "line 2: more follows"),
        ("a.json", '[{"text": "a"}, 5]', "line 1, item 2: expected an object"),
        ("a.parquet", FILES["a.parquet"][:-9], "cannot be read"),
        ("a.parquet", binary(pq.write_table, [{"text": 5}]), "row 1: 'text' must be a string"),
        ("a.arrow", FILES["a.arrow"][:-40], "cannot be read"),
        ("a.arrow", binary(stream, [{"q": "x"}]), r"no 'text' field among \['q'\]"),
        ("wiki_00", '<doc id="1" url="u" title="A">\nText\n', "line 1: this <doc> has no </doc>"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_bad_files_are_named_in_one_line(tmp_path, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}") as caught:
        read(put(tmp_path / name, content))
    assert "\n" not in str(caught.value)


def test_the_flag_settles_an_ambiguous_column(tmp_path):
    path = put(tmp_path / "a.csv", "body,content\nx,y\n")
    assert read(path, text_field="Content") == [("", "y")]


def test_an_array_on_one_line_may_pass_the_limit_on_a_document(tmp_path, monkeypatch):
    monkeypatch.setattr(json_rows, "_CHARACTERS_A_READ", 1)
    rows = [{"text": f"é{'x' * n}", "ok": False} for n in range(30)]
    path = put(tmp_path / "a.json", json.dumps([*rows, "bare"]))
    for limit in range(70, 90):
        monkeypatch.setattr(lines, "MAX_CHARACTERS", limit)
        assert [text for _, text in read(path)] == [row["text"] for row in rows] + ["bare"]


@pytest.mark.parametrize(
    ("name", "save", "place"),
    [
        ("a.csv", delimited, "line 3"),
        ("a.json", json.dumps, "line 1"),
        ("a.jsonl", lambda rows: "\n".join(map(json.dumps, rows)), "line 2"),
        ("a.parquet", lambda rows: binary(pq.write_table, rows), "row 2"),
        ("a.parquet", lambda rows: binary(pq.write_table, [{"text": "x" * 9000}]), "rows 1 to 1"),
        ("a.arrow", lambda rows: binary(stream, rows), "row 2"),
        ("a", lambda rows: f'<doc id="1" title="A">\n{rows[1]["text"]}</doc>', "line 2"),
    ],
)
def test_an_oversized_document_is_refused(tmp_path, monkeypatch, name, save, place):
    path = put(tmp_path / name, save([{"text": "Short."}, {"text": "word\n" * 250}]))
    monkeypatch.setattr(lines, "MAX_CHARACTERS", 1000)
    limit = csv.field_size_limit()
    with pytest.raises(UserError, match=f"{place}: a document is longer than 1,000 characters"):
        read(path)
    csv.field_size_limit(limit)


def test_a_saved_data_set_gives_only_its_training_split(tmp_path):
    put(tmp_path / "dataset_dict.json", '{"splits": ["train", "validation", "test"]}')
    save_to_disk(tmp_path / "train", ROWS)
    put(tmp_path / "train" / "cache-1f.arrow", FILES["a.arrow"])
    for split in ("validation", "test"):
        save_to_disk(tmp_path / split, [{"text": split}])
    skipped = Counter()
    assert read(tmp_path, skipped=skipped) == read(tmp_path / "train") == EXPECTED
    assert set(skipped) == {f"splits other than train ({s})" for s in ("validation", "test")}
    assert read(tmp_path / "*" / "data-*.arrow") == EXPECTED
    assert read(tmp_path / "test") == [("", "test")]
    (held,) = find_inputs([str(tmp_path)], readers.Options(), Counter(), str(tmp_path))[1]
    assert [document.text for document in held.read(Counter())] == ["validation"]
    put(tmp_path / "dataset_dict.json", '{"splits": ["validation", "test"]}')
    with pytest.raises(UserError, match="no train split"):
        read(tmp_path)
    (tmp_path / "test" / "data-00000-of-00001.arrow").unlink()
    with pytest.raises(UserError, match="00001.arrow is missing"):
        read(tmp_path / "test")


def test_splits_that_lie_side_by_side(tmp_path):
    for split in ("train", "test"):
        put(tmp_path / f"{split}-00000-of-00001.parquet", binary(pq.write_table, [{"text": split}]))
    assert read(tmp_path) == [("", "train")]
    assert read(tmp_path / "test-*") == [("", "test")]


def test_an_index_beside_the_text_is_skipped_but_the_text_is_not(tmp_path):
    put(tmp_path / "a.json", FILES["a.json"])
    put(tmp_path / "index.tsv", "id\tauthor\n1\tAda\n")
    assert read(tmp_path, skipped=(skipped := Counter())) == EXPECTED
    assert list(skipped) == [".tsv files with no text column (see --text-field)"]
    put(tmp_path / "index.tsv", "id\treview\n" + "1\tGood\n" * 100)
    with pytest.raises(UserError, match="index.tsv.*--text-field"):
        read(tmp_path)


def test_both_forms_of_wikiextractor_output(tmp_path):
    url, title, body = "https://w.org/wiki?curid=7", "AT&amp;T", "A &lt; B.\nMore."
    tagged = f'<doc id="7" url="{url}" title="{title}">\n{title}\n\n{body}\n\n</doc>\n'
    put(tmp_path / "AA" / "wiki_00", tagged.replace("\n", "\r\n") * 2)
    for number, text in enumerate((body, f"{title}\n\n{body}\n"), 1):
        row = {"id": "7", "url": url, "title": title, "text": text}
        put(tmp_path / "AA" / f"wiki_0{number}", json.dumps(row) + "\n")
    assert read(tmp_path) == [("AT&T", "A < B.\nMore.")] * 4


def test_berts_lines_stay_the_sentences(corpus, tmp_path, capsys):
    # In lower case and as long as wrapped lines, which our own rules would join.
    given = [[f"this is line {n} of the document numbered {d} ." for n in range(6)] for d in "ab"]
    given[0][2] = "Stop! He did not."
    for name, end, flag in (("found", ".", None), ("told", "", "sentences")):
        expected = [[line.replace(".", end) for line in document] for document in given]
        path = put(tmp_path / f"{name}.txt", "\n\n".join(map("\n".join, expected)))
        made = ernie_jax.prepare(path, tmp_path / name, tokenizer=corpus.folder, documents=flag)
        assert stored_documents(made, "train") == [list(map(texts.squeeze, d)) for d in expected]
        assert "a sentence a line" in " ".join(capsys.readouterr().out.split())


def test_paragraphs_and_wrapped_lines_are_not_taken_for_sentences(tmp_path):
    for block in ("One is here. Two is here.\nThree. Four is here.", "A line that\nis wrapped."):
        path = put(tmp_path / "a.txt", f"{block}\n\n" * 5)
        documents = list(readers.read_plain_text(path, readers.Options(), Counter()))
        assert [(d.text, d.by_line) for d in documents] == [(block, False)] * 5
