import json
import re
from unittest import mock

import pyarrow.parquet as pq
import pytest

import ernie_jax
from benchmarks.entities import predicted
from ernie_jax import UserError
from ernie_jax.corpus import shard
from ernie_jax.corpus.store.vocabulary import Vocabulary
from tests import texts
from tests.corpus.test_prepare import contents, spans
from tests.io.test_formats import binary, delimited, put

TEXTS = [
    "We gave Beta Blocker's rival, folic acid, to Ada Lovelace here.",
    "Then came folic\nacid beta blocker and nothing more at all.",
    "学生喜欢经济学校音乐。",
]
NAMES = ["beta blocker", "Folic Acid", "经济学校"]
FOUND = ["betablocker's", "folicacid", "folicacid", "betablocker", "经济学校"]


@pytest.fixture
def prepare(corpus, tmp_path):
    def run(source=None, out="out", **options):
        source = source or texts.write_json_lines(tmp_path / "a.jsonl", TEXTS)
        return ernie_jax.prepare(source, tmp_path / out, tokenizer=corpus.folder, **options)

    return run


def entities(corpus):
    """With byte pieces read back as text."""
    found = spans(corpus, shard.UNIT_START, shard.ENTITY)
    return [re.sub("<0x(..)>", lambda byte: chr(int(byte[1], 16)), text) for text in found]


@pytest.mark.parametrize(
    ("sentence", "names"),
    [
        ("Peyton Manning met the Bank of Norway on Friday.", ["Peyton Manning", "Bank of Norway"]),
        ("The end of the day came and I told @Someone so.", []),
        ("We need it, we need it, we NEED it in Oslo.", ["Oslo"]),
        ("这个城市的人在深圳水库见到了约翰·史密斯。", ["深圳水库", "约翰·史密斯"]),
    ],
)
def test_the_built_in_rules(sentence, names):
    assert [sentence[a:b] for a, b in sorted(predicted([sentence]))] == names


@pytest.mark.parametrize("word", ["於", "後", "終於", "位於"])
def test_a_traditional_preposition_is_no_part_of_a_name(word):
    sentence = f"北京{word}去年下雪"
    assert [sentence[a:b] for a, b in predicted([sentence])] == ["北京"]


def test_a_list_replaces_the_rules_or_joins_them(prepare, tmp_path, capsys):
    listed = put(tmp_path / "names.txt", "\ufeff" + "\r\n\r\n".join(f"{n}\tDRUG" for n in NAMES))
    texts.write_json_lines(tmp_path / "a.jsonl", TEXTS)
    assert entities(prepare(tmp_path, entities=listed)) == FOUND
    assert "5 from --entities" in capsys.readouterr().out
    table = put(tmp_path / "names.csv", delimited([{"id": 1, "Name": name} for name in NAMES]))
    both = entities(prepare(out="both", entities=table, entity_rules=True))
    assert set(both) == {*FOUND, "adalovelace"}


def test_spans_survive_cleaning_in_every_format(prepare, tmp_path):
    messy = " \ufeffCafe\u0301\u200b one.\r\n\r\n\r\nWe like\xa0 fo\xadlic acid a lot.  Ada is out."
    rows = []
    for text, name in ((messy, "fo\xadlic acid"), (TEXTS[0], ""), (TEXTS[2], "经济学校")):
        at = text.index(name)
        rows.append({"text": text, "ner": [{"start": at, "end": at + len(name)}] if name else []})
    pairs = [r | {"ner": [[s["start"], s["end"], "X"] for s in r["ner"]]} for r in rows]
    for name, content in (
        ("a.jsonl", "\n".join(map(json.dumps, pairs))),
        ("a.parquet", binary(pq.write_table, rows)),
    ):
        made = prepare(put(tmp_path / name, content), f"{name}-out", entity_field="ner")
        assert entities(made) == ["folicacid", "经济学校"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"ner": [[2, 99]]}, r"the span \[2, 99\] is not within its 10"),
        ({"ner": ["Ada"]}, "expected entities as a list of"),
        ({"spans": []}, r"no 'ner' field among \['text', 'spans'\].*--entity-field"),
    ],
)
def test_bad_spans_are_named(prepare, tmp_path, row, message):
    source = put(tmp_path / "a.jsonl", json.dumps({"text": "Ada is in."} | row))
    with pytest.raises(UserError, match=f"a.jsonl, line 1: {message}"):
        prepare(source, entity_field="ner")
    assert not (tmp_path / "out").exists()


def test_the_summary_says_when_no_entity_was_found(prepare, tmp_path, capsys):
    assert not entities(prepare(put(tmp_path / "a.txt", TEXTS[0]), entity_field="ner"))
    assert "no entity was found" in capsys.readouterr().out


def test_a_changed_list_is_not_resumed(prepare, tmp_path, monkeypatch):
    source = texts.write_json_lines(tmp_path / "a.jsonl", TEXTS)
    listed = put(tmp_path / "names.txt", "rival")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Vocabulary, "save", mock.Mock(side_effect=KeyboardInterrupt))
        prepare(source, entities=listed)
    assert entities(prepare(source, entities=put(listed, "\n".join(NAMES)))) == FOUND


def test_workers_find_the_same_entities(prepare, text_file, tmp_path):
    options = {"entities": put(tmp_path / "names.txt", "carbon dioxide"), "limit": 20}
    options["gin_bindings"] = {"CorpusSettings.shard_bytes": 10_000}
    one, two = (prepare(text_file, f"out-{n}", workers=n, **options) for n in (1, 2))
    assert set(entities(two)) == {"carbondioxide"} and len(two.shards["train"]) > 1
    assert contents(one.folder) == contents(two.folder)


def test_a_spacy_pipeline(prepare, tmp_path):
    spacy = pytest.importorskip("spacy")
    pipeline, folder = spacy.blank("en"), tmp_path / "pipeline"
    pipeline.to_disk(folder)
    with pytest.raises(UserError, match="finds no entities"):
        prepare(spacy=folder)
    with pytest.raises(UserError, match="no installed or saved pipeline"):
        prepare(spacy=tmp_path / "absent")
    ruler = pipeline.add_pipe("entity_ruler")
    ruler.add_patterns([{"label": "X", "pattern": p} for p in ("folic acid", "beta blocker")])
    pipeline.to_disk(folder)
    assert entities(prepare(spacy=folder)) == ["folicacid", "betablocker"]
