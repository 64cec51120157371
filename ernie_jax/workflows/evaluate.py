"""`evaluate`: a model's held-out scores, on examples that depend only on the corpus."""

import json
from dataclasses import replace
from pathlib import Path

from ernie_jax.corpus.store import TRAIN, Corpus
from ernie_jax.corpus.store.blend import blend_of
from ernie_jax.errors import UserError
from ernie_jax.model.parameters import initialize
from ernie_jax.model.pretrained import Pretrained
from ernie_jax.report import run_display
from ernie_jax.report.terminal import Terminal
from ernie_jax.settings import gin_config
from ernie_jax.settings.defaults import for_model
from ernie_jax.tasks.catalog import objectives_by_name
from ernie_jax.tasks.task_set import TaskSet
from ernie_jax.train import warm_start
from ernie_jax.train.config import Run, Schedule
from ernie_jax.train.curriculum import Curriculum
from ernie_jax.train.evaluation import Evaluator, Report
from ernie_jax.train.hardware import Hardware, enable_compilation_cache
from ernie_jax.train.pretraining import pretrainer
from ernie_jax.workflows.opening import open_model

_MASKING = ["knowledge_masking", "token_masking"]
_LENGTH = 128


def evaluate(
    model: str | Path,
    corpus: str | Path | Corpus,
    *,
    as_json: bool = False,
    gin_files: gin_config.GinFiles = (),
    gin_bindings: gin_config.Bindings = (),
    quiet: bool = False,
) -> Report:
    """Scores each of a model's heads on a corpus's held-out text.

    Args:
        model: A run, an exported folder or a Hugging Face name.
        corpus: A corpus, or its folder, made with the model's tokenizer.
        as_json: Prints one JSON object in place of a table.
        gin_files: Gin files to load, ours or yours, as with `--gin_file`.
        gin_bindings: Settings by name, or gin statements, as with `--gin.NAME=VALUE`.
        quiet: Prints nothing.

    Returns:
        Each objective's loss and accuracy, with those of a trivial baseline.
    """
    corpus = Corpus.of(corpus)
    trained, terminal = open_model(model), Terminal(quiet)
    length = {"SEQ_LEN": min(_LENGTH, trained.encoder.positions)}
    defaults = [*for_model(trained), "runs/evaluate.gin", length]
    run = gin_config.load(gin_files, gin_bindings, defaults).run
    warm_start.require_compatible(trained, [corpus], run)
    names = _scorable(trained, corpus, run)
    if not names:
        raise UserError(f"{model} has no masked-LM head, and no other that {corpus.folder} feeds.")
    run = replace(run, schedule=Schedule(tasks=names))
    task_set = TaskSet(blend_of(corpus), names, run.objectives, run.seq_len, use_seqio=False)
    curriculum = Curriculum(task_set, run, known_heads=trained.heads)

    enable_compilation_cache()
    trainer = pretrainer(curriculum.run, curriculum.heads, Hardware.find())
    # Masking is judged as a pipeline would use it, and the rest under the task that brought each.
    heads = [h for h in trained.heads if h.level != "vocabulary" or h.name == trained.masking_head]
    tasks = [
        next((t for t in trained.tasks if name in t.split("+") and name not in _MASKING), "")
        for name in names
    ]
    shapes = trainer.abstract.parameters
    weights = warm_start.weights_for(replace(trained, heads=heads), shapes, trainer.heads, tasks)
    terminal.progress("Scoring", 0, 1)
    scores = Evaluator(curriculum, trainer)(initialize(shapes, 0, 0, weights))
    if not scores:
        raise UserError(f"{corpus.folder} holds no text out. Prepare it with --validation FILE.")
    if as_json:
        terminal.say(json.dumps(scores))
    else:
        terminal.say(f"Held-out scores of {model} on {corpus.folder}")
        run_display.tabulate(terminal, scores)
    return scores


def _scorable(model: Pretrained, corpus: Corpus, run: Run) -> list[str]:
    known, names = objectives_by_name(run.objectives), _MASKING * bool(model.masking_head)
    for head in model.scorable_heads:
        objective = known.get(head.name)
        if objective and head.name not in names and not objective.missing(corpus.counts[TRAIN]):
            names.append(head.name)
    return names
