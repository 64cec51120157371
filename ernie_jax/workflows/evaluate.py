"""`evaluate`: a model's held-out scores, on examples that depend only on the corpus."""

import json
from dataclasses import replace
from pathlib import Path

from ernie_jax.corpus.store import TRAIN, Corpus
from ernie_jax.errors import UserError
from ernie_jax.hub.trained import Trained
from ernie_jax.model.parameters import initialize
from ernie_jax.tasks.catalog import objectives_by_name
from ernie_jax.train import mesh
from ernie_jax.train.config import Run, Schedule
from ernie_jax.train.evaluation import Evaluator, Report
from ernie_jax.train.hardware import Hardware, keep_compiled_steps
from ernie_jax.train.pretraining import Pretrainer
from ernie_jax.workflows import inheritance, run_display, settings
from ernie_jax.workflows.curriculum import Curriculum
from ernie_jax.workflows.held_out import held_out_sets
from ernie_jax.workflows.start import Start
from ernie_jax.workflows.terminal import Terminal

_MASKING = ["knowledge_masking", "token_masking"]
_LENGTH = 128


def evaluate(
    model: str | Path,
    corpus: str | Path | Corpus,
    *,
    as_json: bool = False,
    gin_files: settings.GinFiles = (),
    gin_bindings: settings.Bindings = (),
    quiet: bool = False,
) -> Report:
    """Scores `model` (a run, a model's folder or a Hugging Face name) on each head that it has."""
    corpus = Corpus.of(corpus)
    start, terminal = Start.open(model), Terminal(quiet)
    length = {"SEQ_LEN": min(_LENGTH, start.model.encoder.positions)}
    run = settings.load(
        gin_files, gin_bindings, [*start.defaults(), "runs/evaluate.gin", length]
    ).run
    start.require([corpus], run)
    names = _scorable(start.model, corpus, run)
    if not names:
        raise UserError(f"{model} has no masked-LM head, and no other that {corpus.folder} feeds.")
    run = replace(run, schedule=Schedule(tasks=names), use_seqio=False)
    curriculum = Curriculum(corpus, run, known_heads=start.model.heads)

    keep_compiled_steps()
    hardware = Hardware.find()
    grid = mesh.make_mesh(mesh.mesh_shape(curriculum.run, hardware))
    trainer = Pretrainer(curriculum.run, curriculum.heads, hardware, grid)
    # Masking is judged as a pipeline would use it, and the rest under the task that brought each.
    trained = start.model
    heads = [h for h in trained.heads if h.level != "vocabulary" or h.name == trained.masking_head]
    tasks = [
        next((t for t in trained.tasks if name in t.split("+") and name not in _MASKING), "")
        for name in names
    ]
    start = replace(start, model=replace(trained, heads=heads))
    shapes = trainer.abstract.parameters
    parameters = initialize(
        shapes, 0, 0, inheritance.weights_for(start, shapes, trainer.heads, tasks)
    )
    terminal.progress("Scoring", 0, 1)
    sets = held_out_sets(curriculum, trainer.microbatches)
    scores = Evaluator(trainer.score, sets)(parameters)
    if not scores:
        raise UserError(f"{corpus.folder} holds no text out. Prepare it with --validation FILE.")
    if as_json:
        terminal.say(json.dumps(scores))
    else:
        terminal.say(f"Held-out scores of {model} on {corpus.folder}")
        run_display.tabulate(terminal, scores)
    return scores


def _scorable(model: Trained, corpus: Corpus, run: Run) -> list[str]:
    known, names = objectives_by_name(run.objectives), _MASKING * bool(model.masking_head)
    for head in model.whole_heads:
        objective = known.get(head.name)
        if objective and head.name not in names and not objective.missing(corpus.counts[TRAIN]):
            names.append(head.name)
    return names
