"""A model with the settings and the devices on which to tune or run it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ernie_jax.adapt.config import Methods
from ernie_jax.adapt.inference import Engine
from ernie_jax.adapt.windows import WindowTokenizer
from ernie_jax.data.schema import Head
from ernie_jax.model.parameters import Parameters, initialize
from ernie_jax.model.pretrained import Pretrained
from ernie_jax.train import mesh as meshes
from ernie_jax.train import warm_start
from ernie_jax.train.config import Run
from ernie_jax.train.hardware import Hardware
from ernie_jax.train.trainer import ModelOf, define_model


@dataclass(frozen=True)
class Setup:
    model: Pretrained
    run: Run
    methods: Methods
    config: str  # The configuration as gin text.
    hardware: Hardware

    @cached_property
    def mesh(self) -> meshes.AnyMesh:
        # Rows are padded to suit the mesh, so any batch size fits.
        rows = self.hardware.devices * (self.run.layout.microbatches or 1)
        return meshes.make_mesh(
            meshes.mesh_shape(replace(self.run, batch_size=rows), self.hardware)
        )

    @cached_property
    def tokenizer(self) -> WindowTokenizer:
        return WindowTokenizer(self.model.vocabulary, self.run.seq_len)

    def load(
        self, heads: Sequence[Head], build: ModelOf | None = None
    ) -> tuple[Engine, Parameters]:
        """Places the weights of the encoder and of these heads on the devices."""
        model_def = define_model(self.run.encoder, heads, build)
        shapes = meshes.place_weights(model_def.shapes, self.mesh)
        weights = initialize(shapes, 0, 0, warm_start.weights_for(self.model, shapes, heads, []))
        return Engine(model_def, self.run, self.hardware, self.mesh), weights
