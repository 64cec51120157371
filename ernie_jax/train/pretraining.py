"""Pre-training as a job for the driver."""

import copy
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Array

from ernie_jax.corpus.store.blend import sample_text, token_counts
from ernie_jax.data.schema import Batch, Head
from ernie_jax.model import priming
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.model import Model, count_targets, training_flops
from ernie_jax.model.parameters import ModelDef, Parameters
from ernie_jax.model.pretrained import Pretrained
from ernie_jax.model.word_vectors import SAMPLE_TOKENS, word_vectors
from ernie_jax.train import hosts, mesh, warm_start
from ernie_jax.train.callbacks import Callback, Metrics
from ernie_jax.train.callbacks.evaluation import Evaluation
from ernie_jax.train.callbacks.plateau import EndStageOnPlateau
from ernie_jax.train.callbacks.profiler import Profiler
from ernie_jax.train.config import Run
from ernie_jax.train.curriculum import Curriculum
from ernie_jax.train.driver import Job
from ernie_jax.train.hardware import Hardware
from ernie_jax.train.optimizer import learning_rate
from ernie_jax.train.step import LossFunction, Scalars, State
from ernie_jax.train.storage.run_folder import RunFolder
from ernie_jax.train.trainer import Trainer


def pretraining_loss(
    model_def: ModelDef[Model],
    heads: Sequence[Head],
    backend: Backend,
    token_counts: np.ndarray | None = None,
) -> LossFunction:
    def loss(
        parameters: Parameters, frozen: Any, batch: Batch, counts: Scalars, key: Array
    ) -> tuple[Array, Scalars]:
        model = model_def.bind(parameters)
        return model.loss(batch, key, backend=backend, counts=counts, token_counts=token_counts)

    return LossFunction(partial(count_targets, heads), loss)


def pretrainer(
    run: Run,
    heads: Sequence[Head],
    hardware: Hardware,
    grid: mesh.AnyMesh | None = None,
    token_counts: np.ndarray | None = None,
) -> Trainer:
    """Builds the trainer. A sampled softmax draws by `token_counts`, or else uniformly."""
    grid = grid or mesh.make_mesh(mesh.mesh_shape(run, hardware))
    counts = np.ones(run.encoder.vocab_size) if token_counts is None else token_counts
    return Trainer(run, heads, hardware, grid, partial(pretraining_loss, token_counts=counts))


class Pretraining(Job):
    def __init__(
        self, curriculum: Curriculum, hardware: Hardware, init: Pretrained | None = None
    ) -> None:
        """Training starts from the model `init`, or from scratch."""
        self.curriculum, self._init = curriculum, init
        # One for each length of row, since each is compiled apart.
        self.trainers = {
            run.seq_len: pretrainer(run, curriculum.heads, hardware, None, curriculum.token_counts)
            for run in filter(None, (curriculum.run, curriculum.long_stage_run))
        }
        self.trainer = self.trainers[curriculum.run.seq_len]
        self._rows = {t: mesh.local_rows(t.mesh, t.run.batch_size) for t in self.trainers.values()}

    def with_curriculum(self, curriculum: Curriculum) -> "Pretraining":
        """Returns the job for another length of run, reusing the compiled steps if it can."""
        if curriculum.run.encoder != self.trainer.run.encoder:
            return Pretraining(curriculum, self.trainer.hardware, self._init)
        job = copy.copy(self)
        job.curriculum = curriculum
        return job

    @property
    def steps(self) -> int:
        return self.curriculum.steps

    def batch(self, step: int) -> tuple[Trainer, Batch]:
        trainer = self.trainers[self.curriculum.run_at(step).seq_len]
        return trainer, self.curriculum.batch(step, self._rows[trainer])

    def learning_rate(self, step: int) -> float:
        stages, optimizer = self.curriculum.stages, self.curriculum.run.optimizer
        now = stages.at(step)
        return learning_rate(optimizer, now.planned_step, now.stage_steps, stages.planned)

    def initial_state(self) -> State:
        curriculum, trainer = self.curriculum, self.trainer
        blend, run = curriculum.blend, curriculum.run

        def biases() -> Parameters:
            return priming.frequency_biases(run.encoder, trainer.heads, token_counts(blend))

        if self._init:
            tasks, extending = list(curriculum.tasks), bool(curriculum.earlier)
            return warm_start.state_for(self._init, trainer, tasks, extending, biases)
        if not run.encoder.primed:
            return trainer.fresh_state()
        with ThreadPoolExecutor(1) as pool:
            # Both take some seconds, and each uses little more than one core.
            counting = pool.submit(word_vectors, sample_text(blend, SAMPLE_TOKENS), run.encoder)
            trainer.precompile(
                curriculum.batch_of(curriculum.stages.at(1).task, 0, self._rows[trainer], run)
            )
        vectors = hosts.broadcast(counting.result())
        primed = priming.weights(run.encoder, trainer.heads, vectors, run.seed)
        return trainer.fresh_state(biases() | primed)

    def describe(self, step: int, values: Metrics, seconds: float) -> Metrics:
        curriculum, peak = self.curriculum, self.trainer.hardware.peak_flops
        now, losses = curriculum.stages.at(step), values["losses"]
        targets = {head: values[f"targets.heads.{head.name}"] for head in curriculum.heads}
        flops = training_flops(
            curriculum.run.encoder, values["tokens"], values["attended"], targets
        )
        # A part of a head, such as its generator, has a loss under a longer name.
        names = now.task.split("+")
        return {
            "stage": now.stage,
            "task": now.task,
            "losses": {key: losses[key] for n in names for key in losses if key.split(".")[0] == n},
            "mfu": peak and flops / seconds / peak,
        }

    def callbacks(self, folder: RunFolder, say: Callable[[str], None]) -> list[Callback]:
        """Returns the built-in ones: the profiler, held-out scoring, and ending stages early."""
        curriculum, heads = self.curriculum, self.curriculum.heads
        traced = curriculum.run.profile_steps if hosts.is_first() else ()
        trained = warm_start.trained_heads(self._init, heads) if self._init else set()
        return [
            Profiler(traced, folder.tensorboard),
            Evaluation(curriculum, self.trainer, trained),
            EndStageOnPlateau(curriculum, folder, say),
        ]
