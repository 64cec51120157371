"""A model and its compiled step on a mesh, for any loss function."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import numpy as np

from ernie_jax.corpus.hashing import key_of
from ernie_jax.data.schema import Head
from ernie_jax.errors import DivergedError, UserError
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.kernels.registry import Kernel, Setting, choose
from ernie_jax.model.model import Model
from ernie_jax.model.parameters import ModelDef, Parameters, initialize
from ernie_jax.train import mesh as meshes
from ernie_jax.train import step
from ernie_jax.train.config import Run
from ernie_jax.train.hardware import Hardware

LossFactory = Callable[[ModelDef[Model], Sequence[Head], Backend], step.LossFunction]
ModelOf = Callable[[EncoderConfig, Sequence[Head]], Model]


def define_model(
    encoder: EncoderConfig, heads: Sequence[Head], model: ModelOf | None = None
) -> ModelDef[Model]:
    return ModelDef(partial(model or partial(Model, rngs=None), encoder, heads))


def backend_for(run: Run, hardware: Hardware, mesh: meshes.AnyMesh) -> tuple[Kernel, Backend]:
    dtype = run.layout.dtype or hardware.dtype
    setting = Setting(hardware.platform, hardware.capability, dtype, run.seq_len, run.encoder)
    kernel = choose(setting, run.layout.attention)
    return kernel, meshes.make_backend(kernel, dtype, run.layout.remat, mesh)


class Trainer:
    """A compiled step. It touches no device until it is called, so the mesh may be abstract."""

    def __init__(
        self,
        run: Run,
        heads: Sequence[Head],
        hardware: Hardware,
        mesh: meshes.AnyMesh,
        loss_factory: LossFactory,
        model: ModelOf | None = None,
        trains: Callable[[str], bool] = lambda name: True,
    ) -> None:
        """Weights for whose names `trains` is false are frozen, and are not part of the state."""
        self.run, self.heads, self.hardware, self.mesh = run, heads, hardware, mesh
        self.kernel, self.backend = backend_for(run, hardware, mesh)
        self.model_def = define_model(run.encoder, heads, model)
        self.frozen: Parameters = {}
        self.weights = sum(leaf.size for leaf in self.model_def.shapes.values())
        self.loss_fn = loss_factory(self.model_def, heads, self.backend)
        trained = {name: shape for name, shape in self.model_def.shapes.items() if trains(name)}
        self.abstract = step.abstract_state(trained, run.optimizer, mesh)
        rows = run.batch_size // meshes.row_parts(mesh)
        self.microbatches = run.layout.microbatches or hardware.microbatches(rows, run.seq_len)
        self.step = step.make_step(
            self.loss_fn, run.optimizer, self.abstract, self.microbatches, hardware.compiler_options
        )

    def inputs(self, number: int, rows: Any, rate: float) -> step.Inputs:
        """Builds the inputs of the step of that number, from this host's `rows` of its batch."""
        batch = meshes.place_rows(rows, self.mesh, self.run.batch_size)
        key = key_of(self.run.seed, "dropout", number) % 2**32
        return step.Inputs(batch, np.float32(rate), np.uint32(key), self.frozen)

    def precompile(self, rows: Any) -> None:
        """Compiles the step for batches like these rows, before there is a state to run it on."""
        self.step.lower(self.abstract, self.inputs(1, rows, 0)).compile()

    def fresh_state(self, given: Parameters | None = None) -> step.State:
        parameters = initialize(
            self.abstract.parameters, self.run.seed, self.run.encoder.init_scale, given
        )
        return step.fresh_state(parameters, self.run.optimizer, self.abstract)

    def load_frozen(self, given: Parameters) -> None:
        shapes = {
            n: s for n, s in self.model_def.shapes.items() if n not in self.abstract.parameters
        }
        self.frozen = initialize(meshes.place_weights(shapes, self.mesh), 0, 0, given)

    @contextmanager
    def explaining_failures(self) -> Iterator[None]:
        """Adds advice for the user to a divergence, or to running out of memory."""
        try:
            yield
        except DivergedError as error:
            raise DivergedError(
                f"{error} That step was not saved. Try a lower LEARNING_RATE in a new run."
            ) from None
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise UserError(
                "The step does not fit the device's memory. For the same result in less, add "
                f"--gin.Layout.microbatches={2 * self.microbatches} or --gin.Layout.remat=True."
            ) from None
