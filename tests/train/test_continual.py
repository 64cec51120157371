"""Users' own tasks, several corpora, extended runs, and stages that end early."""

import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import ernie_jax
from ernie_jax import UserError
from ernie_jax.data.examples import Examples, Passages
from ernie_jax.data.objective import Objective
from ernie_jax.report import history
from ernie_jax.settings import gin_config
from ernie_jax.settings.arguments import PretrainArguments
from ernie_jax.settings.pretraining import ResolvedRun, make_curriculum
from ernie_jax.tasks import plain_seqio, registry
from ernie_jax.train.callbacks.plateau import has_converged
from ernie_jax.train.config import Run, Schedule
from ernie_jax.train.hardware import Hardware
from ernie_jax.train.pretraining import Pretraining
from ernie_jax.train.stages import Stages
from ernie_jax.train.storage.checkpoints import read_item
from ernie_jax.train.storage.run_folder import RunFolder
from ernie_jax.workflows.opening import open_model
from tests import devices, texts
from tests.data.test_stream import curriculum, planned, same
from tests.texts import BRIEF
from tests.train.test_hosts import lines_of

seqio, tf = registry.seqio, registry.tf
EXAMPLES = Path(__file__).parents[2] / "examples" / "own_objectives.gin"


@pytest.fixture
def add_task(corpus):
    def add(name, rows, classes, pieces=None):
        def source(split, shuffle_files, seed=None):
            columns = zip(("inputs", "targets"), zip(*rows, strict=True), strict=True)
            ragged = {key: tf.ragged.constant(values, tf.int32) for key, values in columns}
            return tf.data.Dataset.from_tensor_slices(ragged).map(lambda row: row)

        pieces = pieces or registry.vocabulary(corpus)
        labels = seqio.PassThroughVocabulary(classes) if classes else pieces
        features = {"inputs": seqio.Feature(pieces), "targets": seqio.Feature(labels)}
        seqio.TaskRegistry.add(
            name, seqio.FunctionDataSource(source, ["train", "validation"]), features
        )
        names.append(name)

    names = []
    yield add
    for name in names:
        seqio.TaskRegistry.remove(name)


def by_path(tree):
    """A checkpoint holds dictionaries where the optimizer has named tuples."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in leaves}


@pytest.mark.mesh
def test_a_run_is_extended_with_users_own_tasks(corpus, reference, add_task, tmp_path, monkeypatch):
    # A baseline counts 16,384 rows, which tf.data is slow to give. Here they are 64, repeated.
    read = plain_seqio.PlainStream.batch
    monkeypatch.setattr(
        plain_seqio.PlainStream,
        "batch",
        lambda stream, first, size, rows: read(stream, first, min(size, 64), rows % 64),
    )
    words = np.concatenate([corpus.vocabulary.encode(word) for word in ("the", "of")])
    tags = np.random.default_rng(0).integers(2, size=(500, 30))
    add_task("my.tags", [(words[row].tolist(), row.tolist()) for row in tags], 2)
    added = ["name_tagging", "sentence_place", "my.tags"]
    bindings = {"TRAIN_STEPS": 81, "LEARNING_RATE": 0.01, "Run.eval_batches": 1}
    arguments = {
        "init": reference,
        "add_tasks": added,
        "gin_files": [EXAMPLES],
        "gin_bindings": bindings,
    }

    order = ResolvedRun.new(
        PretrainArguments.parse(
            corpus, open_model(reference), added, [EXAMPLES], bindings | {"Layout.fsdp": 2}
        ),
        Hardware.find(),
    )
    plan, earlier = order.curriculum, RunFolder(reference)
    state = Pretraining(plan, Hardware.find(), order.arguments.init).initial_state()
    weights, moments = (read_item(earlier.checkpoint(60), name) for name in state._fields)
    assert same(weights.pop("encoder.tasks")[:2], state.parameters["encoder.tasks"][:2])
    assert same(weights, {name: state.parameters[name] for name in weights})
    for part, stored in moments.items():
        kept, stored = by_path(state.optimizer[part]), by_path(stored)
        assert same(kept, stored) and all(kept[path] > 0 for path in kept if "count" in path)
    new = by_path(state.optimizer["heads.my_tags"])
    assert new and not any(leaf.any() for path, leaf in new.items() if "coeffs" not in path)

    first = planned(corpus, BRIEF).batch(1)
    assert not same(
        plan.batch_of("knowledge_masking", 0, np.arange(8), plan.run).tokens, first.tokens
    )

    with devices.using(1):
        scores = ernie_jax.pretrain(corpus, tmp_path, **arguments)["eval"]
    last_stage = Counter(line["task"] for line in lines_of(tmp_path) if line["stage"] == 3)
    assert sorted(last_stage.values()) == [3, 3, 3, 3, 15] and last_stage["my_tags"] == 15
    assert set(last_stage) == {*earlier.tasks, "name_tagging", "sentence_place", "my_tags"}
    assert scores["my_tags"]["loss"] < scores["my_tags"]["chance_loss"]
    assert scores["my_tags"]["accuracy"] == 1 and scores["my_tags"]["chance"] < 0.6
    assert scores["sentence_place"]["targets"] > 10
    assert scores["name_tagging"]["loss"] < scores["name_tagging"]["chance_loss"]
    assert (
        scores["knowledge_masking"]["loss"]
        < lines_of(reference)[-1]["eval"]["knowledge_masking"]["loss"]
    )
    before = lines_of(tmp_path)[0]["eval_before"]
    assert before == {n: pytest.approx(s, 1e-5) for n, s in lines_of(reference)[-1]["eval"].items()}
    assert (
        history.read(RunFolder(tmp_path), "").curves["capitalization"][history.LOSS].points[0].step
        == 0
    )
    with pytest.raises(UserError, match="already has the task"):
        ernie_jax.pretrain(corpus, tmp_path / "x", init=reference, add_tasks=["knowledge_masking"])


def test_users_objectives_join_the_default_schedule(corpus):
    run = gin_config.load([EXAMPLES], {"Schedule.tasks": None, "Run.use_seqio": False}).run
    leads = [task.split("+")[0] for task in make_curriculum(corpus, run).tasks]
    assert leads[-3:] == ["ir_relevance", "name_tagging", "sentence_place"]
    only = replace(run, schedule=Schedule(tasks=["name_tagging"]))
    assert list(make_curriculum(corpus, only).task_set.left_out) == ["sentence_place"]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("NameTagging.wieght = 1", "Did you mean weight"),
        ("Run.objectives = [@NameTaging()]", "Did you mean NameTagging"),
        ("import brokn", "Did you mean broken"),
        ("include 'models/tyni.gin'", "Did you mean models/tiny.gin"),
        ("import broken", "broken.py, line 2: NameError"),
        ("import unfinished", "unfinished.py, line 1: SyntaxError"),
    ],
)
def test_a_slip_in_a_users_files_is_named(tmp_path, statement, message):
    (tmp_path / "broken.py").write_text("\nnothing\n")
    (tmp_path / "unfinished.py").write_text("def (\n")
    (tmp_path / "mine.gin").write_text(statement)
    with pytest.raises(UserError, match=message):
        gin_config.load([EXAMPLES, tmp_path / "mine.gin"])


def test_the_seqio_example_gives_the_same_batches_after_a_resume(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "corpus").symlink_to(corpus.folder)
    (tmp_path / "reviews.tsv").write_text("".join(f"Review {n}.\t{n % 2}\n" for n in range(200)))
    run = gin_config.load([EXAMPLES.with_name("reviews.gin")], {"BATCH_SIZE": 2, "SEQ_LEN": 32}).run
    whole, resumed = make_curriculum(corpus, run), make_curriculum(corpus, run)
    batches = [whole.batch_of("reviews", number, np.arange(2), run) for number in range(4)]
    assert same(resumed.batch_of("reviews", 3, np.arange(2), run), batches[3])
    seqio.TaskRegistry.remove("reviews")
    first = batches[0].tokens[0, batches[0].segments[0] == 1]
    number = int(corpus.vocabulary.tokenizer.decode(first.tolist()).split()[1].rstrip("."))
    assert batches[0].targets["reviews"].labels[0, 0] == number % 2


def test_plain_seqio_examples_are_laid_out_and_packed_as_ours_are(corpus, add_task):
    cls, sep, mask = (corpus.vocabulary.special[role] for role in ("cls", "sep", "mask"))
    add_task("tags", [([cls, 70, sep, 71, sep], [-1, 0, -1, 2, -1])], 3)
    add_task("long", [([*range(300, 330)], [1])], 2)
    add_task("hidden", [([70, mask, 72], [70, 71, 72])], None)
    plan = curriculum(corpus, seq_len=16, schedule=Schedule(tasks=["tags", "long", "hidden"]))
    assert [head.level for head in plan.heads] == ["token", "sentence", "vocabulary"]
    tags, long, hidden = (plan.batch_of(task, 0, np.arange(2, 4), plan.run) for task in plan.tasks)
    assert tags.segments[0].tolist() == [1] * 5 + [2] * 5 + [3] * 5 + [0]
    assert tags.sentence_ids[0, :6].tolist() == [0, 0, 0, 1, 1, 0] and tags.positions[0, 5] == 0
    assert tags.targets["tags"].labels[0, :7].tolist() == [-1, 0, -1, 2, -1, -1, 0]
    assert long.tokens[0].tolist() == [cls, *range(300, 314), sep]
    assert [x[0, :4].tolist() for x in hidden.targets["hidden"][:2]] == [
        [2, 7, 12, 0],
        [71, 71, 71, -1],
    ]

    add_task("ragged", [([70, 71, 72], [0, 1])], 2)
    add_task("too_many", [([70], [5])], 2)
    add_task("foreign", [([70], [0])], 2, seqio.ByteVocabulary())
    for name, message in (
        ("ragged", "ragged failed"),
        ("too_many", "classes are 0 to 1"),
        ("foreign", "another tokenizer"),
        ("hiden", "Did you mean hidden"),
    ):
        with pytest.raises(UserError, match=message):
            curriculum(corpus, schedule=Schedule(tasks=[name])).batch(1)


class Beyond(Passages):
    def draw(self, shard, row_length, key):
        return Examples(np.array([[[0, 10**8]]]), np.zeros(1, np.int64))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({}, r"careless must give integers of the shape \(8, 64\)"),
        ({"classes": lambda *_: 2}, "two names or more"),
        ({"level": "sentence"}, "needs a `source`"),
        ({"name": "care less"}, "a name of letters"),
        ({"source": lambda _: Beyond()}, "Beyond.draw must give spans that lie within"),
    ],
)
def test_a_carelessly_written_objective_is_named(corpus, members, message):
    usual = {"name": "careless", "classes": lambda *_: ("no", "yes")}
    objective = type("Careless", (Objective,), usual | members)()
    with pytest.raises(UserError, match=message):
        curriculum(corpus, objectives=[objective], schedule=Schedule(tasks=[objective.name])).batch(
            1
        )


def test_corpora_mix_by_weight(corpus, cased_corpus, documents, tmp_path):
    english, chinese = (
        ernie_jax.prepare(
            texts.write_json_lines(tmp_path / f"{name}.jsonl", some),
            tmp_path / name,
            tokenizer=corpus.folder,
        )
        for name, some in (("en", documents[:120]), ("zh", documents[120:]))
    )
    run = Run(steps=200, batch_size=10, seq_len=64)
    plan = make_curriculum([f"{english.folder}:3", str(chinese.folder)], run)
    is_chinese = np.array([max(piece, default="") >= "一" for piece in corpus.vocabulary.pieces])
    # Also in the tasks that carry capitalization, which the Chinese text cannot feed.
    shares = [(is_chinese[plan.batch(step).tokens].mean(1) > 0.3).mean() for step in range(1, 201)]
    assert np.mean(shares) == pytest.approx(0.25, abs=0.01) and not plan.task_set.left_out
    parts = [plan.batch(77, rows) for rows in np.split(np.arange(10), 5)]
    assert same(jax.tree.map(lambda *x: np.concatenate(x), *parts), plan.batch(77))
    mixture = seqio.MixtureRegistry.get("ernie.stage_1")
    assert [mixture.get_rate(t) / mixture.total_rate for t in mixture.tasks] == [0.75, 0.25]
    for corpora, message in (
        ([english, cased_corpus], "another tokenizer"),
        ([english, english.folder], "give it once"),
        (f"{english.folder}:0", "above 0"),
    ):
        with pytest.raises(UserError, match=message):
            make_curriculum(corpora, run)


def test_a_stage_cut_short_changes_no_earlier_step():
    planned = Stages.plan("continual", {"a": 50, "b": 40, "c": 30})
    cut = Stages(planned.stages, (7, 20))
    assert cut.ends == [7, 20, 20 + sum(planned.stages[2].values())]
    assert [cut.at(step) for step in range(1, 8)] == [planned.at(step) for step in range(1, 8)]
    turns = [cut.at(step) for step in range(1, cut.ends[-1] + 1)]
    for task in "abc":
        numbers = [turn.task_steps for turn in turns if turn.task == task]
        assert numbers == list(range(len(numbers)))
    assert turns[-1].planned_step == 120


def test_only_a_stages_new_objectives_are_watched():
    stages = Stages.extension(["old", "new+old"], 1, 60)
    lines = [
        {"step": n, "stage": 1, "eval": {"old": {"loss": 5 + n}, "new": {"loss": 1 / n}}}
        for n in range(1, 5)
    ]
    assert not has_converged(Schedule(patience=2), stages, ["old"], lines)
    assert has_converged(Schedule(patience=2), stages, [], lines)


def test_a_stage_ends_when_it_stops_improving_and_a_resume_repeats_that(corpus, tmp_path):
    bindings = BRIEF | {"EVAL_EVERY": 4, "Schedule.patience": 2, "Schedule.least_gain": 0.5}
    bindings |= {"Run.checkpoints_kept": 9}
    ernie_jax.pretrain(corpus, tmp_path, gin_bindings=bindings)
    lines = lines_of(tmp_path)
    assert [line["stage"] for line in lines] == [1] * 12 + [2] * 12
    assert RunFolder(tmp_path).stages.ends == [12, 24] and RunFolder(tmp_path).steps() == [
        10,
        20,
        24,
    ]

    assert "finished" in ernie_jax.report(tmp_path, tmp_path / "page.html").read_text()

    for step in (20, 24):
        shutil.rmtree(tmp_path / "checkpoints" / str(step))
    # With these scores on record, the judge would now let the first stage go on.
    log = tmp_path / "metrics.jsonl"
    rows = log.read_text().splitlines(True)
    rows[3] = rows[3].replace('{"knowledge_masking": {"loss": ', '{"knowledge_masking": {"loss": 9')
    log.write_text("".join(rows))
    ernie_jax.pretrain(corpus, tmp_path, gin_bindings=bindings)
    assert [(m["task"], m["loss"]) for m in lines_of(tmp_path)] == [
        (m["task"], m["loss"]) for m in lines
    ]
