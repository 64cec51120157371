"""Long-term control of dialogue: logs, words, retrieval, guiding and their scores."""

import json
import random
import subprocess
import sys

import jax
import numpy as np
import pytest

import ernie_jax
from ernie_jax import UserError
from ernie_jax.adapt.dialogue import evaluation, guide, logs, words
from ernie_jax.adapt.dialogue.index import Index
from ernie_jax.adapt.dialogue.logs import Turn
from ernie_jax.adapt.windows import WindowTokenizer
from ernie_jax.cli.main import main
from tests import texts
from tests.adapt.test_prompts import write


def talk(*said):
    return tuple(Turn(("user", "assistant")[n % 2], text) for n, text in enumerate(said))


def turns(keys, *said):
    return [dict(zip(keys, turn, strict=True)) for turn in said]


HELLO = talk("Hi there", "你好")
LOGS = {
    "turns": [{"id": 1, "turns": turns(("speaker", "text"), *HELLO)}],
    "texts": [{"dialog": ["Hi  there", "你好"]}],
    "messages": [
        {
            "messages": turns(
                ("role", "content"),
                ("system", "Be kind."),
                ("USER", "Hi"),
                ("user", [{"type": "text", "text": "there"}, {"type": "image"}]),
                ("assistant", None),
                ("tool", "{}"),
                ("assistant", "你好"),
            )
        }
    ],
    "unsorted": turns(
        ("dialog_id", "turn_id", "role", "text"), (1, 10, *HELLO[1]), (1, 9, *HELLO[0])
    ),
    "flat": turns(("dialogue_id", "speaker", "utterance"), *((7, *turn) for turn in HELLO)),
}


@pytest.mark.parametrize("name", LOGS)
def test_the_usual_layouts_give_one_dialogue(tmp_path, name):
    assert logs.read_dialogues(write(tmp_path / "a.jsonl", LOGS[name]), "utf-8") == [HELLO]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"turns": turns(("speaker", "text"), ("ann", "x"))}, "line 2, turn 1: 'ann' is a third"),
        ({"turns": [{"text": "x"}]}, "line 2, turn 1: expected a speaker"),
        ({"turns": [{"role": "user", "body": "x"}]}, "expected a text"),
        ({"turns": turns(("role", "text"), ("user", "a"), ("system", "b"))}, "'system' is a third"),
        ({"text": "x"}, "line 2: expected turns"),
    ],
)
def test_a_bad_log_names_its_line(tmp_path, record, message):
    with pytest.raises(UserError, match=message):
        logs.read_dialogues(write(tmp_path / "a.jsonl", [*LOGS["turns"], record]), "utf-8")


def test_words_match_by_stem_and_not_by_substring():
    wanted = words.distinct(
        ["car", "Booking", "booked", "New York", "图书馆", "york new", "café", "A1"]
    )
    said = "My card books a New-York cafe", "我去图书馆了"
    assert words.unsaid(wanted, *said) == ["car", "york new", "A1"]


def test_control_words_come_from_each_future_turn_in_turn():
    choose = words.WordChooser(["apple pear plum fig lime don't", "apple", "apple pear"])
    future = ["the apples, pear and plum", "thanks, don't, lime", "fig"]
    assert set(choose(["figs"], future, 2)) == {"plum", "lime"}
    assert choose(["figs"], future, 4) is None


def test_retrieval_takes_the_first_turn_of_the_best_near_future():
    dialogues = [
        talk("a", "", "pear"),
        talk("b", "plum", "pears, plum"),
        talk("c", "", "pear plum fig"),
    ]
    index = Index(np.array([[0], [50], [1], [51], [9], [59]], "f4"), dialogues, "user", "assistant")
    wanted, key = ["pear", "plum", "fig"], np.zeros(1, "f4")
    assert [index.reply(key, wanted, k) for k in (1, 2, 3)] == ["a", "b", "c"]
    assert index.reply(key + 8, ["pear"], 3) == "c" and index.reply(key, ["pear"], 3) == "a"


def test_the_boost_is_the_papers_and_the_pointer_follows_stems(corpus):
    vocabulary, rare = corpus.vocabulary, "qzx"
    reply = " ".join([*texts.WORDS[:2], rare, texts.WORDS[2]])
    ids, guides = (
        vocabulary.encode(reply),
        guide.Guides.of([reply], WindowTokenizer(vocabulary, 32), 12, 3),
    )
    vectors = np.random.default_rng(0).normal(size=(len(vocabulary.pieces), 4)).astype("f4")
    stems = np.arange(len(vectors))
    stems[99] = ids[1]
    steering = guide.GuidedSteering(jax.tree.map(jax.numpy.asarray, guides), vectors, stems, 10)
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    inner = len(ids) - 2  # The last piece of the rare word.
    pointers = np.array([[0, inner, len(ids)]])
    row = np.zeros((1, 1), int)
    for ours, window in zip(
        steering.boosts(row, pointers)[0], (ids[:3], [ids[inner]], []), strict=True
    ):
        like = (0.5**j * np.maximum(0, units @ units[id]) ** 2 for j, id in enumerate(window))
        np.testing.assert_allclose(ours, 10 * sum(like), atol=1e-4)
    moved = steering.moved(row, np.zeros((1, 3), int), np.array([[99, ids[-1], ids[0]]]))
    assert moved.tolist() == [[2, 0, 1]]


def test_the_scores_of_a_scripted_speaker():
    whole = talk("hi", "?", "pear", "?", "plum fig", "?", "bye")
    case = evaluation.Case(whole[:2], whole[2:], ["pear", "plum", "fig", "lime"])
    script, steered = {2: "pears plum", 4: "plum", 6: "no"}, []

    def reply(histories, left):
        steered.append(left[0])
        return [script.get(len(histories[0]), "")]

    assert evaluation.timing([case], reply) == pytest.approx(
        dict.fromkeys(("precision", "recall", "f1"), 2 / 3)
    )
    assert steered == [case.words, ["fig", "lime"], ["fig", "lime"]]
    success, (simulated,) = evaluation.simulate([case], reply, lambda histories: ["so"])
    assert success == 0.5 and len(simulated) == 2 + 10 + 9


ASK, WANT, ALSO, THANK, *THINGS = texts.WORDS[:16]


@pytest.fixture(scope="module")
def trained(corpus, tmp_path_factory):
    """The user names one thing a turn."""
    rng, folder = random.Random(0), tmp_path_factory.mktemp("dialogue")
    rows = [
        {"turns": [THANK, ASK, f"{WANT} {a}", f"{ASK} {a}", f"{ALSO} {b}", f"{THANK} {b}"]}
        for a, b in rng.sample([(a, b) for a in THINGS for b in THINGS if a != b], 120)
    ]
    train, test = write(folder / "train.jsonl", rows[12:]), write(folder / "test.jsonl", rows[:14])
    settings = {"LEARNING_RATE": 0.01, "SEQ_LEN": 32}
    # Priming ties two heads to the neighbours, and a writer needs others to read the history.
    bindings = texts.BRIEF | {"EncoderConfig.heads": 4, "Schedule.tasks": ["knowledge_masking"]}
    bindings |= {"CHECKPOINT_EVERY": 1000}
    ernie_jax.pretrain(corpus, folder / "run", gin_bindings=bindings, quiet=True)
    ernie_jax.train_dialogue(
        folder / "run", train, folder / "d", dev=test, epochs=6, gin_bindings=settings
    )
    return folder / "d", train, test


def test_steering_gets_the_words_said_and_no_test_dialogue_is_indexed(trained):
    folder, train, test = trained
    indexed = Index.read(folder).dialogues
    assert len(indexed) == 106 and not set(indexed) & set(logs.read_dialogues(test, "utf-8"))
    rows = ernie_jax.evaluate_dialogue(
        folder, test, counts=[1], samples=1, gin_bindings={"Control.neighbours": 100}
    )
    success = {row["method"]: row["success"] for row in rows}
    assert min(success["retrieval"], success["guided"]) > 0.9 > 0.7 > success["plain"]
    assert rows[1]["method"] == "words-first" and rows[1]["success"] == 1
    with pytest.raises(UserError, match="was trained on"):
        ernie_jax.evaluate_dialogue(
            folder,
            write(train.with_name("x.jsonl"), [json.loads(train.read_text().splitlines()[-1])]),
        )


def test_a_reply_from_python_and_interactively(trained, tmp_path):
    folder, word = trained[0], THINGS[5]
    (tmp_path / "v.txt").write_text(f"2 3\n{word} 1 0 0\n{ALSO} 0 1 0.5\n")
    speaker = ernie_jax.Speaker(folder, gin_bindings={"Control.vectors": str(tmp_path / "v.txt")})
    history = [THANK, ASK, f"{WANT} {THINGS[0]}", f"{ASK} {THINGS[0]}"]
    assert speaker.reply(history, [word, THINGS[0]]) == f"{ALSO} {word}"
    command = [sys.executable, "-m", "ernie_jax", "dialogue", "reply", folder, "--interactive"]
    command += ["--words", word, "--method", "retrieval"]
    said = subprocess.check_output(command, input=f"{ASK}\n{ASK}\n", text=True).splitlines()
    assert len(said) == 3 and said[0] == THANK and word in " ".join(said)


def test_evaluate_takes_several_counts_and_replies_refuse_what_they_would_ignore(trained, capsys):
    folder, _, test = trained
    flags = "--words", "1,2", "--method", "words-first", "--json"
    with pytest.raises(SystemExit, match="^0$"):
        main(["dialogue", "evaluate", str(folder), str(test), *flags])
    rows = json.loads(capsys.readouterr().out)
    assert [row["words"] for row in rows] == [1, 2]
    with pytest.raises(UserError, match="Decoding's settings do not apply"):
        ernie_jax.Speaker(folder, gin_bindings={"Decoding.top_p": 0.1})
    with pytest.raises(UserError, match="--method is one of"):
        ernie_jax.Speaker(folder).reply(method=None)
