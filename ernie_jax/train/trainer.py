"""A model and its compiled step on a mesh, for any goal."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ernie_jax.corpus.hashing import key_of
from ernie_jax.data.schema import Head
from ernie_jax.model.backend import Backend
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.heads import Model
from ernie_jax.model.kernels import Kernel, Setting, choose
from ernie_jax.model.parameters import Blueprint, Parameters, initialize
from ernie_jax.train import mesh as meshes
from ernie_jax.train import step
from ernie_jax.train.config import Run
from ernie_jax.train.hardware import Hardware

GoalOf = Callable[[Blueprint[Model], Sequence[Head], Backend], step.Goal]
ModelOf = Callable[[EncoderConfig, Sequence[Head]], Model]


def blueprint_of(
    encoder: EncoderConfig, heads: Sequence[Head], model: ModelOf = Model
) -> Blueprint[Model]:
    return Blueprint(partial(model, encoder, heads))


def backend_for(run: Run, hardware: Hardware, mesh: meshes.AnyMesh) -> tuple[Kernel, Backend]:
    dtype = run.layout.dtype or hardware.dtype
    setting = Setting(hardware.platform, hardware.capability, dtype, run.seq_len, run.encoder)
    kernel = choose(setting, run.layout.attention)
    return kernel, meshes.make_backend(kernel, dtype, run.layout.remat, mesh)


class Trainer:
    """Nothing here touches a device until it is called, so it also serves an abstract mesh."""

    def __init__(
        self,
        run: Run,
        heads: Sequence[Head],
        hardware: Hardware,
        mesh: meshes.AnyMesh,
        goal_of: GoalOf,
        model: ModelOf = Model,
        trains: Callable[[str], bool] = bool,
    ) -> None:
        """The weights for whose names `trains` is false are frozen, and no part of the state."""
        self.run, self.heads, self.hardware, self.mesh = run, heads, hardware, mesh
        self.kernel, self.backend = backend_for(run, hardware, mesh)
        self.blueprint = blueprint_of(run.encoder, heads, model)
        self.weights = sum(leaf.size for leaf in self.blueprint.shapes.values())
        self.goal = goal_of(self.blueprint, heads, self.backend)
        trained = {name: shape for name, shape in self.blueprint.shapes.items() if trains(name)}
        self.abstract = step.abstract_state(trained, run.optimizer, mesh)
        rows = run.batch_size // meshes.row_parts(mesh)
        self.microbatches = run.layout.microbatches or hardware.microbatches(rows, run.seq_len)
        self.step = step.make_step(
            self.goal, run.optimizer, self.abstract, self.microbatches, hardware.compiler_options
        )

    def inputs(self, number: int, rows: Any, rate: float) -> step.Inputs:
        """For the step of that number, from this host's `rows` of its batch."""
        batch = meshes.place_rows(rows, self.mesh, self.run.batch_size)
        key = key_of(self.run.seed, "dropout", number) % 2**32
        return step.Inputs(batch, np.float32(rate), np.uint32(key))

    def fresh_state(self, given: Parameters | None = None) -> step.State:
        parameters = initialize(
            self.abstract.parameters, self.run.seed, self.run.encoder.init_scale, given
        )
        return step.fresh_state(parameters, self.run.optimizer, self.abstract)

    def frozen(self, given: Parameters) -> Parameters:
        shapes = {
            n: s for n, s in self.blueprint.shapes.items() if n not in self.abstract.parameters
        }
        return initialize(meshes.place_weights(shapes, self.mesh), 0, 0, given)
