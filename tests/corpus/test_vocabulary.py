"""The corpus holds the ids that the exported tokenizer gives."""

import json
import random

import numpy as np
import pytest
import tokenizers
from transformers import AddedToken, AutoTokenizer, BertTokenizer

import ernie_jax
from ernie_jax import UserError
from ernie_jax.corpus.shard import WORD_START
from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.corpus.tokenize.pretrained import load_vocabulary
from ernie_jax.io.model_files import ModelFiles
from ernie_jax.io.text import clean
from tests import texts

ODD = [
    *"[MASK] [SEP] [CLS] <mask> </s> <0x41> x[PAD]y".split(),
    *"don't naïve İstanbul ΟΔΟΣ ﬁne 3.14 ▁ ## (a)".split(),
    *"😀 👩‍👩‍👧 ☃ नमस्ते 北京 𠀀 。 ！” ， … — \u00a0 \t \n \ufffd Hello world.".split(" "),
]


SPACES = ["", " ", " ", " ", "  ", "\n", "\n\n", " \n \n\t", " " * 30]


def odd_documents(choices=ODD, spaces=("", " ", " ")):
    rng = random.Random(0)
    words = lambda: (rng.choice(choices) + rng.choice(spaces) for _ in range(40))  # noqa: E731
    return [clean(f"Start {''.join(words())} end") for _ in range(60)]


def fetched(name, **options):
    try:
        return AutoTokenizer.from_pretrained(name, **options)
    except OSError:
        pytest.skip(f"{name} cannot be fetched")


def stored_ids(corpus):
    ours = []
    for info in corpus.shards["train"] + corpus.shards["validation"]:
        shard = info.open()
        bounds = shard.sentences[shard.documents]
        ours += [ids.tolist() for ids in np.split(shard.tokens[: bounds[-1]], bounds[1:-1])]
    return ours


def assert_same_ids(corpus, documents):
    theirs = AutoTokenizer.from_pretrained(corpus.folder, split_special_tokens=True)
    ours = stored_ids(corpus)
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
    original = fetched(name, split_special_tokens=True, add_prefix_space=True)
    text = [" ".join(document.split()) for document in odd_documents()]
    source = texts.write_json_lines(tmp_path / "a.jsonl", text)
    _, ours = assert_same_ids(ernie_jax.prepare(source, tmp_path / "out", tokenizer=name), text)
    assert sorted(ours) == sorted(original(text, add_special_tokens=False).input_ids)


def test_modernbert_keeps_its_own_ids(tmp_path):
    name = "answerdotai/ModernBERT-base"
    original = fetched(name)
    added = ["|||EMAIL_ADDRESS|||", "<|endoftext|>", "[unused3]"]
    text = odd_documents([word for word in ODD if "[" not in word] + added, SPACES)
    source = texts.write_json_lines(tmp_path / "a.jsonl", text)
    corpus = ernie_jax.prepare(source, tmp_path / "out", tokenizer=name)
    expected = original(text, add_special_tokens=False).input_ids
    assert sorted(stored_ids(corpus)) == sorted(expected)
    assert list(map(corpus.vocabulary.encode, text)) == expected
    assert original.mask_token_id not in corpus.vocabulary.encode("a [MASK]")

    corpus.vocabulary.save(tmp_path / "saved", token_types=False)
    saved, pairs = AutoTokenizer.from_pretrained(tmp_path / "saved"), (text, ["A [MASK]."] * 60)
    assert dict(saved(*pairs)) == dict(original(*pairs))
    assert load_vocabulary(ModelFiles(tmp_path / "saved")).encodes_as(corpus.vocabulary)


def test_a_space_goes_with_the_next_word_and_a_line_end_with_the_last(tmp_path):
    name = "answerdotai/ModernBERT-base"
    original = fetched(name)
    source = texts.write_json_lines(tmp_path / "a.jsonl", ["We left. It rained.\n\nThe end"])
    shard = ernie_jax.prepare(source, tmp_path / "out", tokenizer=name).shards["train"][0].open()
    sentences = np.split(shard.tokens[: shard.sentences[-1]], shard.sentences[1:-1])
    assert list(map(original.decode, sentences)) == ["We left.", " It rained.\n\n", "The end"]
    assert np.count_nonzero(shard.flags[: shard.sentences[-1]] & WORD_START) == 8


def test_roberta_goes_with_the_corpora_that_were_stored_for_it():
    name = "FacebookAI/roberta-base"
    stored = json.loads(fetched(name).backend_tokenizer.to_str())
    steps = [
        {"type": "Metaspace", "replacement": " ", "prepend_scheme": "first", "split": False},
        {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True},
    ]
    stored["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    assert load_vocabulary(ModelFiles(name)).encodes_as(Vocabulary(json.dumps(stored)))


ADDED = ["heart failure", "covid-19", "[E1]", "[/E1]", "<ent>", "Naïve", "北京", "ing", "a.b c"]
NEAR = (
    "heart Heart failure FAILURE covid COVID-19 - 19 [e1] naive café singing 北 京 a.b c .".split()
)


def small_bert():
    letters = [*"abcdefghijklmnopqrstuvwxyzéïABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789北京"]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "heart", *"-.[]/<>", *letters]
    pieces += [f"##{letter}" for letter in letters]
    return BertTokenizer({piece: id for id, piece in enumerate(pieces)})


@pytest.mark.parametrize("seed", range(16))
def test_added_tokens_and_edited_settings_give_the_ids_of_transformers(corpus, tmp_path, seed):
    rng, folder = random.Random(seed), tmp_path / "model"
    hub = {0: "answerdotai/ModernBERT-base", 1: "FacebookAI/roberta-base"}
    if seed in hub:
        theirs = fetched(hub[seed], add_prefix_space=seed == 1)
    else:
        theirs = AutoTokenizer.from_pretrained(corpus.folder) if seed < 6 else small_bert()
    # Half of the cases have no token that spans words.
    for piece in rng.sample([t for t in ADDED if seed % 2 or " " not in t], 5):
        flags = {name: rng.random() < 0.3 for name in ("lstrip", "single_word", "special")}
        token = AddedToken(piece, rstrip=seed % 4 == 3 and rng.random() < 0.3, **flags)
        theirs.add_tokens([token], special_tokens=flags["special"])
    theirs.save_pretrained(folder)
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    for name in ("do_lower_case", "strip_accents", "tokenize_chinese_chars"):
        settings[name] = rng.random() < 0.5
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))

    text = odd_documents(ADDED + NEAR, [*SPACES, "\x85"])
    source = texts.write_json_lines(tmp_path / "a.jsonl", text)
    made = ernie_jax.prepare(source, tmp_path / "out", tokenizer=folder, quiet=True)
    if seed == 1:  # RoBERTa's corpus has one space between words.
        text = [" ".join(document.split()) for document in text]
    expected = AutoTokenizer.from_pretrained(made.folder)(text, add_special_tokens=False).input_ids
    assert sorted(stored_ids(made)) == sorted(expected)
    assert list(map(made.vocabulary.encode, text)) == expected
    # RoBERTa's own option puts a space after each added token too.
    if seed != 1:
        original = AutoTokenizer.from_pretrained(folder)
        assert original(text, add_special_tokens=False).input_ids == expected
    control = [made.vocabulary.special[role] for role in ("cls", "sep", "mask", "pad")]
    spelt = " ".join(made.vocabulary.pieces[id] for id in control)
    assert not set(control) & set(made.vocabulary.encode(spelt))


def test_special_tokens_that_only_the_settings_name(tmp_path):
    pieces = [*small_bert().get_vocab(), "[unused1]"]
    (tmp_path / "vocab.txt").write_text("\n".join(pieces))
    (tmp_path / "added_tokens.json").write_text(json.dumps({"[E1]": len(pieces)}))
    settings = {"tokenizer_class": "BertTokenizer", "do_lower_case": True}
    settings["additional_special_tokens"] = ["[E1]", "[unused1]"]
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    text = "a [E1] [e1] b[unused1]"
    expected = AutoTokenizer.from_pretrained(tmp_path).encode(text, add_special_tokens=False)
    assert load_vocabulary(ModelFiles(tmp_path)).encode(text) == expected
    (tmp_path / "tokenizer_config.json").write_text('{"strip_accents": "no"}')
    with pytest.raises(UserError, match=r"tokenizer_config.json.*\$.strip_accents"):
        load_vocabulary(ModelFiles(tmp_path))


def test_the_unknown_share_is_reported_or_refused(tmp_path, capsys):
    small_bert().save_pretrained(tmp_path / "model")

    def prepare(text, **options):
        source = texts.write_json_lines(tmp_path / "a.jsonl", text)
        return ernie_jax.prepare(source, tmp_path / "out", tokenizer=tmp_path / "model", **options)

    # The second has few unknown tokens, but each swallows a clause.
    for text, share in (("кот спит на ковре", 100), (f"a b c d e f g h i {'ก' * 80}", 10)):
        with pytest.raises(UserError, match=rf"{share}% of its tokens would be \[UNK\]"):
            prepare([text])
        assert not (tmp_path / "out").exists()
    # A rare language fills half of the sample, but does not count for half.
    text = [f"{'heart ' * 16}{n}" for n in range(100, 195)] + [f"{'я ' * 18}{n}" for n in range(5)]
    prepare(text, gin_bindings={"CorpusSettings.sample_bytes": 500})
    assert f"{90 / 1900:.2%} of the tokens (90)" in capsys.readouterr().out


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
