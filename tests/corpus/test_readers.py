import bz2
import gzip
import json
import lzma
from collections import Counter

import pytest

from ernie_jax import UserError
from ernie_jax.corpus.build import readers
from ernie_jax.corpus.build.clicks import read_clicks
from ernie_jax.corpus.build.inputs import find_inputs
from ernie_jax.corpus.documents import LANGUAGES, language_of
from ernie_jax.io import lines
from ernie_jax.io.text import clean

ROWS = [{"title": "Tea", "text": "Café one.\nMore."}, {"title": "茶", "text": "第二篇。"}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def read(*names, skipped=None, **options):
    skipped = Counter() if skipped is None else skipped
    inputs = find_inputs([str(name) for name in names], readers.Options(**options), skipped)[0]
    return [(clean(d.title), clean(d.text)) for item in inputs for d in item.read(Counter())]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", LINES.encode()),
        ("a.jsonl.gz", gzip.compress(LINES.encode(), mtime=0)),
        ("a.jsonl.bz2", bz2.compress(LINES.encode())),
        ("A B.JSONL.XZ", lzma.compress(LINES.encode())),
        ("wiki_00", LINES.encode()),
        ("bom.jsonl", LINES.encode("utf-8-sig")),
        ("crlf.jsonl", LINES.replace("\n", "\r\n\r\n").replace("\\n", "\\r\\n").encode()),
        ("fields.jsonl", LINES.replace('"text"', '"Text "').replace('"title"', '"TITLE"').encode()),
        ("marks.jsonl", LINES.replace("é", "e\u0301").replace("one", "o\u200bn\xade").encode()),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read(tmp_path / name) == [(row["title"], row["text"]) for row in ROWS]


def test_folders_and_globs_leave_out_what_is_not_text(tmp_path):
    (tmp_path / "deep").mkdir()
    for name in ("b.txt", "deep/a.txt", ".hidden.txt", "picture.png"):
        (tmp_path / name).write_text(name)
    skipped = Counter()
    assert read(tmp_path, tmp_path / "b.txt", skipped=skipped) == [
        ("", "b.txt"),
        ("", "deep/a.txt"),
    ]
    assert sum(skipped.values()) == 2
    assert read(tmp_path / "**" / "a.*") == [("", "deep/a.txt")]


def test_text_beside_a_tokenizer_is_read_and_a_model_is_counted(tmp_path):
    for name in """
        news/a.txt news/tokenizer.json news/vocab.txt news/tokenizer_config.json news/deep/b.txt
        words/vocab.txt run/run.json run/tokenizer.json run/logs/notes.txt
        bert/config.json bert/pytorch_model.bin bert/vocab.txt bert/README.md
    """.split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    for given in (tmp_path, tmp_path / "*"):
        skipped = Counter()
        found = [text for _, text in read(given, skipped=skipped)]
        assert found == ["news/a.txt", "news/deep/b.txt", "words/vocab.txt"]
        assert skipped == {
            "files of a tokenizer": 3,
            "folders that hold a corpus, a run or a model": 2,
        }


def test_terminal_codes_leave_nothing():
    coloured = "\x1b[1;31mError\x1b(B\x1b[m in \x1b]8;;file:///a\x1b\\a.py\x1b]8;;\x07 [0m\x1b[2K"
    assert clean(coloured) == "Error in a.py [0m"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xml", "<a>One.\nTwo.\nThree.\n", "line 1: this is XML or HTML"),
        ("a.txt", "\n<!DOCTYPE html>\nOne.\nTwo.\n", "line 2: this is XML or HTML"),
        ("a", '<?xml version="1.0"?><a>One.</a>', "line 1: this is XML or HTML"),
        ("a.txt", "<DOC>\n<TEXT>\nOne.\nTwo.\nThree.\nFour.\n</TEXT>\n</DOC>\n", "XML or HTML"),
        ("a.txt", "<!-- Saved\nby us -->\n<html>\nOne.\nTwo.\n", "line 1: this is XML or HTML"),
        ("a.txt", "<p>One.</p>\n<p>Two.</p>\n<br>\n", "XML or HTML"),
        ("a.txt", "1\tOne.\t\n2\tTwo.\tgood\n", "line 1: this is a table.* .tsv"),
        ("a.txt", "Export\n\n" + "One.\tpos\n" * 9, "line 3: this is a table"),
        ("a.txt", 'id\tText\n1\t"One.\nTwo.\nThree."\n', "line 1: this is a table.* .tsv"),
        ("a.txt", "id,text\n1,One.\n", "line 1: this is a table.* .csv"),
    ],
)
def test_markup_and_tables_are_not_read_as_prose(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        read(tmp_path / name)
    assert read(tmp_path / name, layout="file")[0][1].split() == content.split()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\tIndented prose.\n\tMore of it.\t\n"),
        ("a.txt", "1.\tA heading\nSome prose.\nAnd more.\n"),
        ("a.txt", "<unk> opens this line\n<user> said so\n"),
        ("a.txt", "Mind, body, and all that is left of them.\nYes, all.\n"),
        ("a.md", "<h1>Tea</h1>\n<p>A leaf.</p>\nProse.\n"),
    ],
)
def test_prose_with_a_tab_or_a_tag_is_prose(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert [text for _, text in read(tmp_path / name)] == list(map(str.strip, content.splitlines()))


def test_what_a_document_is_in_plain_text(tmp_path):
    path = tmp_path / "0.txt"
    path.write_text("a\nb\n")
    assert [text for _, text in read(path)] == ["a", "b"]
    path.write_text("a\nb\n \nc\n")
    assert [text for _, text in read(path)] == ["a\nb", "c"]
    assert [text for _, text in read(path, layout="line")] == ["a", "b", "c"]
    path.write_text("a\n" * 300 + "\n" + "b\n" * 300)
    assert len(read(path)) == 600
    path.write_text("a\nb\n\nc\n")
    for number in range(1, 10):
        (tmp_path / f"{number}.txt").write_text("a\nb\n\nc\n")
    assert [text for _, text in read(tmp_path)] == ["a\nb\n\nc"] * 10


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"text": "a"}\n{"text": "b\n', "line 2: not one JSON object"),
        (b'{"text": "a"}\n\n{"prose": "b"}\n', "line 3: no 'text' field.*--text-field"),
        (b'{"text": ["a"]}\n', "line 1: 'text' must be a string"),
        (b'["a"]\n', "line 1: a JSON array"),
        (b'"a"\n', "line 1: expected an object"),
        (gzip.compress(LINES.encode(), mtime=0)[:12] + b"\xff" * 40, "cannot be read"),
        (b'{"text": "a"}\n{"text": "caf\xe9"}\n', "line 2: not utf-8 text.*--encoding"),
        (LINES.encode("utf-16"), "line 1: not utf-8 text"),
        (gzip.compress(LINES.encode(), mtime=0)[:-12], "cannot be read"),
    ],
)
def test_bad_input_is_named_with_its_line(tmp_path, content, message):
    (tmp_path / "bad.jsonl").write_bytes(content)
    with pytest.raises(UserError, match=f"bad.jsonl.*{message}"):
        read(tmp_path / "bad.jsonl")


def test_other_encodings_and_fields_are_read_when_named(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"prose": "Café"}\n', "cp1252")
    assert read(tmp_path / "a.jsonl", encoding="cp1252", text_field="prose") == [("", "Café")]


def test_a_document_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_CHARACTERS", 100)
    for content in ("x" * 200, "word\n" * 50 + "\nend"):
        (tmp_path / "a.txt").write_text(content)
        with pytest.raises(UserError, match="longer than 100 characters"):
            read(tmp_path / "a.txt")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", 'query\ttitle\tclicked\ntea\t5" cup, red\t1.00\ntea\tmug\t0\n'),
        ("a.csv", 'Export\n\nTitle;Query;Clicks\n"5"" cup, red";tea;7\n;;\nmug;tea;FALSE\n'),
        (
            "a.jsonl",
            '{"query": "tea", "title": "5\\" cup, red", "clicked": true}\n'
            '{"query": "tea", "title": "mug", "clicked": 0}\n',
        ),
    ],
)
def test_click_logs(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    rows = [row[:3] for row in read_clicks(tmp_path / name, "utf-8", Counter())]
    assert rows == [('5" cup, red', "tea", True), ("mug", "tea", False)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("query\ttitle\tlabel\na\tb\t2\n", "query, title and clicked"),
        ("query\ttitle\tclicked\na\tb\tmaybe\n", "line 2: clicked is 'maybe'"),
        ("query\ttitle\tclicked\na\tb\t1\na\t1\n", "line 3: 2 cells"),
        ('query,title,clicked\na,"b,1\nc,55" d,0\n', "line 3: .*quote"),
    ],
)
def test_bad_click_logs(tmp_path, content, message):
    (tmp_path / "a.tsv").write_text(content)
    with pytest.raises(UserError, match=message):
        list(read_clicks(tmp_path / "a.tsv", "utf-8", Counter()))


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("The cat sat on the mat and looked at the door. " * 8, "English"),
        ("The capital, 北京, is large.", "English"),
        ("我们用 Python 和 JAX 训练模型。", "Chinese"),
        ("Le chat dort sur le tapis et regarde la porte. " * 8, "other Latin-script"),
        ("Кошка спит на ковре.", "other"),
        ("猫は絨毯の上で寝ています。", "other"),
    ],
)
def test_languages(text, language):
    assert LANGUAGES[language_of(text)] == language
