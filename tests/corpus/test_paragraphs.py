"""Paragraphs, which sentence reordering shuffles."""

import numpy as np
from tokenizers import ByteLevelBPETokenizer

import ernie_jax
from ernie_jax.corpus.annotate.sentences import split_paragraphs
from ernie_jax.tasks.structure_aware.sentence_reordering import ShuffledPassages


def test_a_lone_sentence_joins_its_neighbour():
    text = "History\n\nWe came. We saw.\nIt rained.\n\nThey left. We stayed. It grew dark."
    assert [len(paragraph) for paragraph in split_paragraphs(text)] == [4, 3]
    assert len(split_paragraphs("We came.\nWe saw.\nIt rained.\nThey left.")) == 1


def test_reordering_takes_whole_paragraphs(corpus, documents):
    """The test documents have three sentences a paragraph."""
    shards = [info.open() for split in corpus.shards.values() for info in split]
    sizes = np.concatenate([np.diff(shard.paragraphs) for shard in shards])
    assert len(sizes) == sum(max(1, (len(d.sentences) + 1) // 3) for d in documents)
    for shard in shards:
        spans = ShuffledPassages(3).draw(shard, 128, 0).spans
        bounds = shard.sentences[shard.paragraphs]
        assert np.isin([spans[..., 0].min(1), spans[..., 1].max(1)], bounds).all()


def test_a_tokenizer_that_shows_line_ends_gets_no_paragraphs(documents, text_file, tmp_path):
    tokenizer, special = ByteLevelBPETokenizer(), ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokenizer.train_from_iterator([d.text for d in documents], 400, special_tokens=special)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    corpus = ernie_jax.prepare(text_file, tmp_path / "corpus", tokenizer=tmp_path, workers=1)
    shard = corpus.shards["train"][0].open()
    assert np.array_equal(shard.paragraphs, shard.documents)
