"""Every kind and method builds its step, by shapes alone, for any data, batch and mesh."""

import random
from dataclasses import asdict

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh, AxisType

from ernie_jax.adapt import methods
from ernie_jax.adapt.config import Contrast, MethodOptions, Methods
from ernie_jax.adapt.kinds import KINDS
from ernie_jax.adapt.kinds.kind import MethodContext
from ernie_jax.adapt.prompts.maml import MetaPrompted
from ernie_jax.adapt.prompts.soft import Prompted
from ernie_jax.adapt.table import Row
from ernie_jax.adapt.tuning import plan_and_trainer
from ernie_jax.adapt.windows import WindowTokenizer
from ernie_jax.model.config import EncoderConfig
from ernie_jax.train import mesh
from ernie_jax.train.config import Layout, Run
from ernie_jax.train.hardware import Hardware
from ernie_jax.train.step import Inputs
from tests import texts

CASES = 25


def make_row(kind, number, longest, rng):
    words = rng.choices(texts.WORDS, k=rng.randint(1, longest))
    text = " ".join(words)
    cells = {
        "classification": ([text], texts.WORDS[number % 2]),
        "regression": ([text], number),
        "ranking": ([words[0], text], number % 2),
        "tagging": ([words], ["OB"[(number + at) % 2] for at in range(len(words))]),
        "answering": ([words[0], text], [words[-1]]),
        "generation": ([text], " ".join(words[: rng.randint(1, 8)])),
    }
    return Row("", *cells[kind])


def make_case(cls, vocabulary, rng):
    plain, longest = KINDS[cls.name], rng.choice([1, 6, 30, 90])
    count = rng.choice([8, 33, 100] if cls is MetaPrompted else [2, 3, 17, 64, 150])
    examples = [plain.read(make_row(cls.name, n, longest, rng), True) for n in range(count)]
    tokenizer = WindowTokenizer(vocabulary, rng.choice([64, 100, 256]))
    contrast = Contrast(decoded=2, candidates=rng.choice([2, 5]), naive=rng.random() < 0.3)
    given = MethodContext(
        plain.fit(examples), examples, tokenizer, Methods(contrast=contrast), MethodOptions()
    )
    if cls is MetaPrompted:
        tasks = rng.randint(1, 4)
        examples = [example._replace(task=n % tasks) for n, example in enumerate(examples)]
        kind = cls(
            **asdict(Prompted.from_context(given)),
            inner_rate=0.1,
            examples=1,
            first_order=False,
            tasks=tasks,
        )
    else:
        kind = cls.from_context(given)
    shape = rng.choice([(1, 1, 1)] * 3 + [(2, 1, 1), (3, 1, 1), (8, 1, 1), (2, 2, 2)])
    run = Run(
        EncoderConfig(layers=1, width=32, heads=2, vocab_size=len(vocabulary.pieces)),
        layout=Layout(microbatches=rng.choice([None, None, None, 2, 3]), attention="xla"),
        batch_size=rng.choice([1, 5, 8, 32, 50]),
    )
    grid = AbstractMesh(shape, mesh.AXES, (AxisType.Auto,) * 3)
    hardware = Hardware("cpu", "cpu", grid.size)
    windows = kind.windows(examples, tokenizer)
    return plan_and_trainer(kind, windows, run, rng.randint(1, 3), hardware, grid)


@pytest.mark.parametrize("cls", [*methods._ALL, MetaPrompted], ids=lambda cls: cls.__name__)
def test_every_step_fits_its_batches(corpus, cls):
    rng, cases = random.Random(cls.__name__), []
    for _ in range(CASES):
        plan, trainer = make_case(cls, corpus.vocabulary, rng)
        unit = mesh.row_parts(trainer.mesh) * trainer.microbatches
        batches = [plan.batch(step) for step in (1, plan.steps)]
        assert not any(len(array) % unit for array in jax.tree.leaves(batches))
        cases.append((unit, trainer, batches[-1]))
    # Tracing is slow, so only the cases with the fewest and the most parts are traced.
    for _, trainer, batch in (pick(cases, key=lambda case: case[0]) for pick in (min, max)):
        trained = trainer.abstract.parameters
        frozen = {n: s for n, s in trainer.model_def.shapes.items() if n not in trained}
        inputs = Inputs(batch, np.float32(0), np.uint32(0), frozen)
        state, metrics = jax.eval_shape(trainer.step, trainer.abstract, inputs)
        assert metrics["loss"].shape == ()
        assert jax.tree.map(np.shape, state) == jax.tree.map(np.shape, trainer.abstract)
