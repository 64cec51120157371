import json
import os
import random
import re
import signal
import subprocess
import time
from unittest import mock

import numpy as np
import pytest

import ernie_jax
from ernie_jax import UserError
from ernie_jax.corpus import shard
from ernie_jax.corpus.annotate.sentences import split_sentences
from ernie_jax.corpus.build import selection, spool
from ernie_jax.corpus.store import Corpus
from ernie_jax.corpus.store.vocabulary import Vocabulary
from tests import texts
from tests.texts import squeeze


def stored_documents(corpus, split):
    """Each document as a list of squeezed sentences."""
    documents = []
    for info in corpus.shards[split]:
        data = info.open()
        pieces = [corpus.vocabulary.pieces[id] for id in data.tokens]
        bounds = data.sentences.tolist()
        sentences = [squeeze(pieces[a:b]) for a, b in zip(bounds, bounds[1:], strict=False)]
        documents += [
            sentences[a:b] for a, b in zip(data.documents, data.documents[1:], strict=False)
        ]
    return documents


def contents(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def spans(corpus, boundary, having=0):
    """The text between `boundary` flags, where the first token also has the flags `having`."""
    found = []
    for info in corpus.shards["train"]:
        data = info.open()
        starts = np.flatnonzero(data.flags[: data.sentences[-1]] & boundary).tolist()
        for a, b in zip(starts, starts[1:], strict=False):
            if data.flags[a] & having == having:
                found.append(squeeze(corpus.vocabulary.pieces[id] for id in data.tokens[a:b]))
    return found


def test_every_sentence_is_stored_once_in_one_split(corpus, documents):
    train, held = stored_documents(corpus, "train"), stored_documents(corpus, "validation")
    assert len(corpus.shards["train"]) > 2 and len(held) >= 2
    assert sorted(train + held) == sorted([squeeze(s) for s in d.sentences] for d in documents)
    assert corpus.manifest["languages"] == {"English": 120, "Chinese": 60}


def test_workers_change_nothing(corpus, text_file, tmp_path):
    again = texts.prepare(text_file, tmp_path, workers=2, shard_bytes=60_000, held_out_share=0.1)
    for path in corpus.folder.rglob("*.*"):
        assert path.read_bytes() == (again.folder / path.relative_to(corpus.folder)).read_bytes()


def test_names_phrases_and_chinese_words_are_units(corpus):
    assert {squeeze(n) for n in texts.NAMES} <= set(spans(corpus, shard.UNIT_START, shard.ENTITY))
    phrases = spans(corpus, shard.UNIT_START, shard.PHRASE)
    planted = [p for p in phrases if p in map(squeeze, texts.PHRASES)]
    assert len(set(planted)) == 2 and len(planted) > 0.8 * len(phrases)
    chinese = [word for word in spans(corpus, shard.WORD_START, shard.LEXICAL) if word > "\u4e00"]
    known = {*texts.CHINESE_WORDS, *texts.CHINESE_MARKERS}
    assert np.mean([word in known for word in chinese]) > 0.95


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Lee came at 5.30. ", "He left.\n", "A heading\n", "Then more.\n"],
        ["A short line that goes\non in lower case.\n", "Next paragraph.\n"],
        ["Late that evening he went to visit his friend\nJohn Smith in town. ", "It rained.\n"],
        ["他说：“走吧。”", "We left. ", "天黑了！", "对吗？\n"],
        ["它建于去年。", "2001年停工！", "GPS很弱？", "3名工人。\n"],
        ["他读了《走吧！2001》和“好。3个”。", "OK。\n"],
        ["She said “Stop. Go home.” and left. ", "It rained.\n\n", "The end.\n"],
        *(
            [f"Ada said {a}We left at dawn. ", "Dr. Lee didn't speak for an hour. "]
            + [f"Then the box fell off.{b} ", "Nobody knew.\n"]
            for a, b in ("“”", '""', "''", "‘’", "«»")
        ),
        ["他说：「我们天亮就出发了。", "3个小时没有人说话。", "后来箱子掉了。」", "对吗？\n"],
    ],
)
def test_sentences(sentences):
    text = "".join(sentences).strip()
    assert split_sentences(text) == sentences


def test_sentences_lose_no_character():
    rng = random.Random(0)
    parts = ["We left at dawn today. ", "It was late", "北京很大。", *" \n\n\t\"'“”()。!3"]
    for _ in range(3000):
        text = f"A{''.join(rng.choices(parts, [8, 3, 3] + [1] * 13, k=20))}".strip()
        sentences = split_sentences(text)
        assert "".join(sentences) == text + "\n" and all(map(str.strip, sentences))


def test_copies_stay_on_one_side_of_the_split(documents, tmp_path):
    source = texts.write_json_lines(tmp_path / "a.jsonl", documents[:40] * 3)
    corpus = texts.prepare(source, tmp_path / "out")
    train, held = stored_documents(corpus, "train"), stored_documents(corpus, "validation")
    assert held and not [document for document in held if document in train]


def test_the_held_out_split_is_capped(text_file, tmp_path):
    corpus = texts.prepare(text_file, tmp_path, held_out_share=0.5, held_out_bytes=5000)
    assert corpus.counts["validation"]["documents"] >= 2
    assert corpus.counts["validation"]["tokens"] <= 5000


def test_validation_and_limit(corpus, documents, tmp_path):
    texts.write_json_lines(tmp_path / "train.jsonl", documents)
    held = texts.write_json_lines(tmp_path / "held.jsonl", documents[8:13])
    made = ernie_jax.prepare(
        tmp_path, tmp_path / "out", validation=held, limit=10, tokenizer=corpus.folder
    )
    expected = [[squeeze(s) for s in d.sentences] for d in documents]
    assert stored_documents(made, "train") == expected[:8]
    assert stored_documents(made, "validation") == expected[8:13]


def test_a_validation_file_is_read_like_its_copy(corpus, documents, tmp_path):
    (tmp_path / "many").mkdir()
    for number, document in enumerate(documents[:12]):
        (tmp_path / "many" / f"{number}.txt").write_text(document.text + "\n\nThe end.")
    (tmp_path / "held.txt").write_text(documents[3].text + "\n\nThe end.")
    made = ernie_jax.prepare(
        tmp_path / "many",
        tmp_path / "out",
        validation=tmp_path / "held.txt",
        tokenizer=corpus.folder,
    )
    assert [made.counts[split]["documents"] for split in ("train", "validation")] == [11, 1]


def test_the_sample_gives_a_rare_language_its_share(tmp_path):
    entries = np.zeros(1000, spool.ENTRY)
    entries["hash"], entries["size"] = np.arange(1000), 10
    entries["language"] = np.arange(1000) % 10 == 0
    parts = [spool.Slice(tmp_path, part) for part in np.split(entries, 4)]
    for budget, expected in ((1000, [50, 50]), (4000, [300, 100])):
        chosen = np.concatenate([part.entries for part in selection.sample(parts, budget)])
        assert np.bincount(chosen["language"]).tolist() == expected


def test_a_killed_prepare_leaves_no_corpus_and_can_be_repeated(text_file, tmp_path):
    out = tmp_path / "out"
    arguments = ["prepare", text_file, "--out", out, "--workers", 1]
    slow = [*arguments, "--gin.CorpusSettings.shard_bytes=500"]
    process = subprocess.Popen(texts.command(*slow), stderr=subprocess.DEVNULL)
    while not any(out.rglob("*.safetensors")):
        assert process.poll() is None
        time.sleep(0.005)
    os.kill(process.pid, signal.SIGKILL)
    process.wait()
    with pytest.raises(UserError, match="not a corpus"):
        Corpus(out)
    result = texts.run(*arguments)
    for word in ("documents", "tokens", "English (120)", "skipped", "stand-in"):
        assert word in result.stdout
    assert {p.name for p in out.iterdir()} == {
        "corpus.json",
        "shards",
        "tokenizer.json",
        "tokenizer_config.json",
    }


def test_an_interrupted_prepare_goes_on_from_its_finished_shards(text_file, tmp_path):
    expected = contents(texts.prepare(text_file, tmp_path / "whole", shard_bytes=10_000).folder)
    out = tmp_path / "out"
    command = ["prepare", text_file, "--out", out, "--gin.CorpusSettings.shard_bytes=10000"]
    process = subprocess.Popen(texts.command(*command, "--workers", 2), start_new_session=True)
    while len(done := list(out.glob(".partial*/receipts/*.safetensors"))) < 4:
        assert process.poll() is None
        time.sleep(0.005)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    lost, *kept = (out / "shards" / receipt.name for receipt in done)
    lost.unlink()
    written = [path.stat().st_mtime_ns for path in kept]
    result = texts.run(*command, "--beam")
    assert result.returncode == 0, result.stderr
    assert contents(out) == expected and [path.stat().st_mtime_ns for path in kept] == written


def test_an_input_that_has_changed_is_not_resumed(documents, tmp_path, monkeypatch):
    source = texts.write_json_lines(tmp_path / "a.jsonl", documents[:30])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Vocabulary, "save", mock.Mock(side_effect=KeyboardInterrupt))
        ernie_jax.prepare(source, tmp_path / "out")
    assert list((tmp_path / "out" / "shards").iterdir())
    texts.write_json_lines(source, documents[30:50])
    made, fresh = (ernie_jax.prepare(source, tmp_path / name) for name in ("out", "fresh"))
    assert contents(made.folder) == contents(fresh.folder)


def test_beam_workers_make_the_same_corpus_and_name_a_mistake(corpus, text_file, tmp_path):
    flags = ["--gin.CorpusSettings.shard_bytes=60000", "--gin.CorpusSettings.held_out_share=0.1"]
    flags += ["--beam-option=--direct_running_mode=multi_processing"]
    flags += ["--beam-option=--direct_num_workers=2"]
    result = texts.run("prepare", text_file, "--out", tmp_path / "out", *flags)
    assert result.returncode == 0, result.stderr
    assert contents(tmp_path / "out") == contents(corpus.folder)
    (tmp_path / "bad.jsonl").write_text('{"text": "Fine."}\n{"text": \n')
    with pytest.raises(UserError, match="bad.jsonl, line 2"):
        ernie_jax.prepare(tmp_path / "bad.jsonl", tmp_path / "bad", beam=True)
    with pytest.raises(UserError, match="Unexpected pipeline runner"):
        ernie_jax.prepare(text_file, tmp_path / "bad", beam_options=["--runner=Absent"])
    assert not (tmp_path / "bad").exists()


def test_nothing_is_overwritten_or_left_behind(text_file, tmp_path):
    (tmp_path / "notes.txt").write_text("\n \n")
    with pytest.raises(UserError, match="not empty"):
        ernie_jax.prepare(text_file, tmp_path)
    with pytest.raises(UserError, match="no text"):
        ernie_jax.prepare(tmp_path / "notes.txt", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_damage_and_newer_formats_are_named(text_file, tmp_path):
    info = ernie_jax.prepare(text_file, tmp_path, limit=10).shards["train"][0]
    info.path.write_bytes(info.path.read_bytes()[:-1] + b"!")
    with pytest.raises(UserError, match=f"{info.path.name} is damaged"):
        info.open()
    (tmp_path / "corpus.json").write_text(json.dumps({"version": 99}))
    with pytest.raises(UserError, match="version 99"):
        Corpus(tmp_path)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("splits.train[0].file", "../../other.safetensors"),
        ("splits.train[0].file", "/tmp/other.safetensors"),
        ("splits.validation[0].checksum", "../notes.txt"),
        ("splits.train[0].counts", {"tokens": -1}),
        ("splits.train", None),
        ("markers", "a\nimport os"),
        ("click_log", "no"),
    ],
)
def test_a_manifest_that_does_not_fit_is_refused_by_field(corpus, tmp_path, field, value):
    inner = manifest = json.loads((corpus.folder / "corpus.json").read_text())
    *way, last = re.findall(r"\w+", field)
    for step in way:
        inner = inner[int(step) if step.isdigit() else step]
    inner[last] = value
    (tmp_path / "corpus.json").write_text(json.dumps(manifest))
    with pytest.raises(UserError, match=rf"corpus.json .*\$.{re.escape(field)}"):
        Corpus(tmp_path)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("receipts/0-0", {"parts": ["../../a.text"]}, r"inside its folder - at `\$.parts"),
        ("receipts/train-text-000000.safetensors", {"counts": 3}, r"\$.counts"),
        ("fitted", None, "is damaged"),
    ],
)
def test_a_damaged_receipt_is_named_and_costs_no_other_work(
    corpus, text_file, tmp_path, name, change, message
):
    def prepare(out):
        return ernie_jax.prepare(text_file, tmp_path / out, tokenizer=corpus.folder, limit=20)

    stop = mock.patch.object(Vocabulary, "save", side_effect=KeyboardInterrupt)
    with stop, pytest.raises(KeyboardInterrupt, match="The same command goes on"):
        prepare("out")
    (path,) = tmp_path.glob(f"out/.partial*/{name}")
    path.write_text(json.dumps(change and json.loads(path.read_text()) | change))
    before = contents(tmp_path / "out")
    with pytest.raises(UserError, match=f"{name} .*{message}"):
        prepare("out")
    assert contents(tmp_path / "out") == before
    path.unlink()
    assert contents(prepare("out").folder) == contents(prepare("fresh").folder)


@pytest.mark.parametrize("name", ["proj [v2]", "a*b", "what?", "[", "a b"])
def test_paths_work_as_typed(corpus, documents, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    # The others are what the names would match as patterns.
    for number, folder in enumerate([name, "proj v", "a-b", "whats"]):
        (tmp_path / folder).mkdir()
        texts.write_json_lines(tmp_path / folder / f"{folder}.jsonl", [documents[number]])
    expected = [[squeeze(s) for s in documents[0].sentences]]
    for number, given in enumerate([name, f"{name}/{name}.jsonl", f"{name}/*.jsonl"]):
        out = f"out {name}/{name}{number}"
        ernie_jax.prepare(given, out, tokenizer=corpus.folder)
        assert stored_documents(Corpus(out), "train") == expected


def test_a_tfds_data_set(documents, tmp_path, monkeypatch):
    from ernie_jax.io.tensorflow_setup import tf

    # isort: split
    import tensorflow_datasets as tfds

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    rows = {"title": [d.title for d in documents[:30]], "text": [d.text for d in documents[:30]]}
    tfds.dataset_builders.store_as_tfds_dataset(
        name="little",
        version="1.0.0",
        features=tfds.features.FeaturesDict(dict.fromkeys(rows, tfds.features.Text())),
        split_datasets={"train": tf.data.Dataset.from_tensor_slices(rows)},
        data_dir=tmp_path / "tfds",
        download_config=tfds.download.DownloadConfig(try_download_gcs=False),
    )
    env = {"TFDS_DATA_DIR": str(tmp_path / "tfds")}
    result = texts.run("prepare", "tfds:little", "--out", tmp_path / "out", env=env)
    assert "ir_relevance         yes" in result.stdout, result.stderr
    corpus = Corpus(tmp_path / "out")
    stored = stored_documents(corpus, "train") + stored_documents(corpus, "validation")
    assert sorted(stored) == sorted([squeeze(s) for s in d.sentences] for d in documents[:30])
    with pytest.raises(UserError, match="tfds build absent"):
        ernie_jax.prepare("tfds:absent", tmp_path / "none")


def test_a_tilde_means_home_in_inputs_and_outputs(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    texts.write_json_lines(tmp_path / "a.jsonl", texts.english(8))
    texts.prepare("~/a.jsonl", "~/corpus")
    assert Corpus("~/corpus").folder == tmp_path / "corpus" and not (tmp_path / "~").exists()
