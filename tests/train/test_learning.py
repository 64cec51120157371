"""The defaults learn, on text that is built so that there is something to learn."""

import random

import pytest

import ernie_jax
from tests import texts

QUICK = {"TRAIN_STEPS": 400, "BATCH_SIZE": 8, "SEQ_LEN": 64, "Run.use_seqio": False}
QUICK |= {"EncoderConfig.layers": 1, "EncoderConfig.width": 64}
NUMBERS = "one two three four five".split()
TOPICS = [texts.WORDS[first : first + 75 : 15] for first in range(0, 600, 100)]


@pytest.fixture(scope="module")
def easy(tmp_path_factory):
    """A sentence gives its number, and then words of its document's topic."""
    rng, folder = random.Random(0), tmp_path_factory.mktemp("easy")
    documents = [
        "\n".join(f"{number} {' '.join(rng.choices(topic, k=5))}." for number in NUMBERS)
        for topic in rng.choices(TOPICS, k=2000)
    ]
    source = texts.write_json_lines(folder / "a.jsonl", documents)
    return texts.prepare(source, folder / "corpus", held_out_share=0.1)


@pytest.mark.parametrize("block", ["modern", "ernie"])
def test_the_default_schedule_beats_guessing_within_and_across_sentences(easy, tmp_path, block):
    bindings = QUICK | {"EncoderConfig.block": block}
    scores = ernie_jax.pretrain(easy, tmp_path, gin_bindings=bindings)["eval"]
    # Knowing the topic is worth ln 6 = 1.8 on each of its words.
    assert scores["knowledge_masking"]["loss"] < scores["knowledge_masking"]["chance_loss"] - 1
    for name in ("sentence_distance", "sentence_reordering"):
        assert scores[name]["accuracy_low"] > scores[name]["chance"] + 0.15, scores[name]
