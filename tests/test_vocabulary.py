"""The corpus holds the ids that the exported tokenizer gives."""

import random

import numpy as np
import pytest
import tokenizers
from transformers import AutoTokenizer

import ernie_jax
from ernie_jax import UserError
from ernie_jax.corpus.documents import clean
from tests import texts

ODD = [
    *"[MASK] [SEP] [CLS] <mask> </s> <0x41> x[PAD]y".split(),
    *"don't naïve İstanbul ΟΔΟΣ ﬁne 3.14 ▁ ## (a)".split(),
    *"😀 👩‍👩‍👧 ☃ नमस्ते 北京 𠀀 。 ！” ， … — \u00a0 \t \n \ufffd Hello world.".split(" "),
]


def odd_documents():
    rng = random.Random(0)
    words = lambda: (rng.choice(ODD) + rng.choice(["", " ", " "]) for _ in range(40))  # noqa: E731
    return [clean(f"Start {''.join(words())} end") for _ in range(60)]


def assert_same_ids(corpus, documents):
    theirs = AutoTokenizer.from_pretrained(corpus.folder, split_special_tokens=True)
    ours = []
    for info in corpus.shards["train"] + corpus.shards["validation"]:
        shard = info.open()
        bounds = shard.sentences[shard.documents]
        ours += [ids.tolist() for ids in np.split(shard.tokens[: bounds[-1]], bounds[1:-1])]
    assert sorted(ours) == sorted(theirs(documents, add_special_tokens=False).input_ids)
    special = set(theirs.all_special_ids) - {theirs.unk_token_id}
    assert not special & {id for ids in ours for id in ids}
    return theirs, ours


@pytest.mark.parametrize("cased", [False, True])
def test_a_trained_vocabulary(documents, tmp_path, cased):
    text = odd_documents() + [d.text for d in documents[100:140]]
    source = texts.write_json_lines(tmp_path / "a.jsonl", text)
    corpus = ernie_jax.prepare(source, tmp_path / "out", cased=cased, vocab_size=600)
    theirs, ours = assert_same_ids(corpus, text)
    assert len(theirs) <= 600 and corpus.vocabulary.cased == cased
    assert theirs.unk_token_id not in {id for ids in ours for id in ids}
    unseen = "Zq [MASK] <0x41> 龘 ჯ"
    ids = theirs(unseen, add_special_tokens=False).input_ids
    assert theirs.decode(ids) == (unseen if cased else unseen.lower())


def test_common_words_are_single_pieces(corpus):
    assert [len(corpus.vocabulary.encode(w)) for w in ("However", "lovelace", "the")] == [1, 1, 1]


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base"])
def test_a_hugging_face_tokenizer(tmp_path, name):
    try:
        original = AutoTokenizer.from_pretrained(
            name, split_special_tokens=True, add_prefix_space=True
        )
    except OSError:
        pytest.skip(f"{name} cannot be fetched")
    text = [" ".join(document.split()) for document in odd_documents()]
    source = texts.write_json_lines(tmp_path / "a.jsonl", text)
    _, ours = assert_same_ids(ernie_jax.prepare(source, tmp_path / "out", tokenizer=name), text)
    assert sorted(ours) == sorted(original(text, add_special_tokens=False).input_ids)


def test_a_vocabulary_past_sixteen_bits(tmp_path):
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{n}" for n in range(70_000))]
    model = tokenizers.models.WordPiece({p: id for id, p in enumerate(pieces)}, unk_token="[UNK]")
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    source = texts.write_json_lines(tmp_path / "a.jsonl", ["w1 w69999"])
    corpus = ernie_jax.prepare(source, tmp_path / "out", tokenizer=tmp_path)
    assert corpus.shards["train"][0].open().tokens.tolist() == [6, 70_004]


def test_a_mistyped_folder_does_not_go_to_the_hub(text_file, tmp_path):
    with pytest.raises(UserError, match="no such folder"):
        ernie_jax.prepare(text_file, tmp_path, tokenizer="corpsu")
