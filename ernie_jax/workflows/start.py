"""Starting from a trained model: the defaults that suit it, and its weights for a new run."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xxhash

from ernie_jax import files
from ernie_jax.adapt.packing import HEAD
from ernie_jax.adapt.prompts.spare import SPARE
from ernie_jax.adapt.prompts.stored import StoredPrompt
from ernie_jax.corpus.store import Corpus
from ernie_jax.data.schema import Head
from ernie_jax.errors import UserError, require
from ernie_jax.hub.export import Trained
from ernie_jax.hub.load import load
from ernie_jax.model.parameters import Parameters, part_of, place
from ernie_jax.model_files import ModelFiles
from ernie_jax.tasks.catalog import BUILT_IN
from ernie_jax.train.checkpoints import read_item
from ernie_jax.train.config import Run
from ernie_jax.train.pretraining import Pretrainer
from ernie_jax.train.run_folder import MANIFEST, RunFolder
from ernie_jax.train.step import State
from ernie_jax.workflows import settings
from ernie_jax.workflows.export import load_trained

# A third of the rate from scratch, which also falls with the width.
_RATE_AT_BASE, _BASE_WIDTH = 1e-4, 768
_FIXED = ("layers", "width", "table_width", "heads", "feed_forward", "activation", "norm_epsilon")


@dataclass(frozen=True)
class Start:
    name: str
    model: Trained
    run: RunFolder | None = None
    step: int = 0

    @classmethod
    def open(cls, name: str | Path) -> "Start":
        """`name` is a run, a model's folder or a Hugging Face name."""
        folder = RunFolder(files.path_of(name))
        require(not files.is_file(folder.path), f"{name} is a file; a model is a folder.")
        if not (folder.path / MANIFEST).exists():
            return cls(str(name), load(ModelFiles(name)))
        model, step = load_trained(folder)
        if model.tuning.get("method") == "prompt":
            raise UserError(
                f"{name} holds a soft prompt, not a model. Once finished, predict takes it."
            )
        return cls(str(name), model, folder, step)

    @classmethod
    def open_tuned(cls, name: str | Path, model: str | Path | None = None) -> "Start":
        """What finetune made. A soft prompt is joined to its own model, or to `model`."""
        if not (prompt := StoredPrompt.find(name)):
            start = cls.open(name)
            require(not model, f"--model is for a soft prompt, and {name} is not one.")
            require(
                bool(start.model.tuning),
                f"{name} was not made by finetune; give the folder that was its --out.",
            )
            return start
        try:
            base = cls.open(model or prompt.model)
        except UserError as error:
            advice = " That is the prompt's model; if it has moved, give predict --model." * (
                not model
            )
            raise UserError(f"{error}{advice}") from None
        prompt.require(base.name, base.checksum)
        start = base.keeping("vocabulary").adding({SPARE: prompt.vectors})
        return cls(str(name), replace(start.model, tuning=prompt.tuning))

    @property
    def address(self) -> str:
        """Its name, in a form that holds in any working folder."""
        path = files.path_of(self.name)
        return str(path.resolve()) if not files.is_remote(path) and path.is_dir() else self.name

    def keeping(self, level: str | None) -> "Start":
        """Only the encoder and the pooler, and any head of that level as a downstream task's."""
        model = self.model.detecting() if level == "replaced" else self.model
        own = {"vocabulary": model.masking_head, "replaced": model.detecting_head}.get(level or "")
        weights = {
            name.replace(f"heads.{own}.", f"heads.{HEAD}."): weight
            for name, weight in model.parameters.items()
            if part_of(name) in ("encoder", "pooler", f"heads.{own}")
        }
        heads = [replace(head, name=HEAD) for head in model.heads if head.name == own]
        return replace(self, model=replace(model, parameters=weights, heads=heads, tuning={}))

    def adding(self, weights: Parameters) -> "Start":
        return replace(
            self, model=replace(self.model, parameters={**self.model.parameters, **weights})
        )

    def defaults(self, extending: bool = False) -> list[str]:
        """Gin statements, which the user's own settings override."""
        encoder = self.model.encoder
        values = {f"EncoderConfig.{name}": value for name, value in asdict(encoder).items()}
        values["LEARNING_RATE"] = float(f"{_RATE_AT_BASE * _BASE_WIDTH / encoder.width:.2g}")
        if encoder.positions < Run.seq_len:
            values["SEQ_LEN"] = encoder.positions
        if self.model.detecting_head and not self.model.masking_head:
            values["Schedule.tasks"] = [self.model.detecting_head]
        if extending:
            if not self.run or self.model.tuning:
                raise UserError(
                    f"--add-task extends a pre-training run, and {self.name} is not one."
                )
            earlier = self.run.manifest
            values |= {"BATCH_SIZE": earlier["batch_size"], "SEQ_LEN": earlier["seq_len"]}
            values["Optimizer.name"] = earlier["optimizer"]["name"]
        # An objective's settings may shape its head. Masking's do not, and would change a score.
        for cls in BUILT_IN:
            if extending or cls.level != "vocabulary":
                chosen = self.model.objectives.get(cls.name, {})
                values |= {f"{cls.__name__}.{name}": value for name, value in chosen.items()}
        return [settings.include("runs/adapt.gin"), *settings.statements(values)]

    def require(self, corpora: Sequence[Corpus], run: Run) -> None:
        for corpus in corpora:
            if not corpus.vocabulary.encodes_as(self.model.vocabulary):
                raise UserError(
                    f"{corpus.folder} was made with another tokenizer than {self.name}'s. Run: "
                    f"ernie-jax prepare YOUR_TEXT --tokenizer {shlex.quote(self.name)} --out NEW"
                )
        for name in _FIXED:
            ours, theirs = getattr(run.encoder, name), getattr(self.model.encoder, name)
            if ours != theirs:
                raise UserError(
                    f"The settings make the encoder's {name} {ours}, but {self.name} has {theirs}. "
                    "Leave the shape to the model: drop models/*.gin and EncoderConfig's bindings."
                )
        if run.seq_len > (positions := self.model.encoder.positions):
            raise UserError(f"SEQ_LEN = {run.seq_len}, but {self.name} has {positions} positions.")

    @cached_property
    def checksum(self) -> str:
        digest = xxhash.xxh3_64()
        for _, weight in sorted(self.model.parameters.items()):
            digest.update(weight.tobytes())
        return digest.hexdigest()

    def definition(self, extending: bool) -> dict[str, Any]:
        """What a run records of its start."""
        steps = self.run.steps_by_task(self.step) if self.run and extending else {}
        return {"weights": self.checksum, "format": self.model.format, "earlier_steps": dict(steps)}

    def notes(self, trainer: Pretrainer, tasks: Sequence[str]) -> list[tuple[str, str]]:
        """Rows for the run's summary."""
        shapes = trainer.abstract.parameters
        lacking = shapes.keys() - self.weights_for(shapes, trainer.heads, tasks)
        rows = [("starts from", f"{self.name}, step {self.step:,}" if self.run else self.name)]
        if fresh := sorted({part_of(name) for name in lacking}):
            rows.append(("new weights", ", ".join(fresh)))
        return rows

    def weights_for(
        self, shapes: Parameters, heads: Sequence[Head], tasks: Sequence[str]
    ) -> dict[str, np.ndarray]:
        """Those that the model has, in the run's names and shapes."""
        model, found = self.model, {}
        weights = dict(model.parameters)
        for head in heads:
            # Every kind of masking can start from the model's masked-LM head.
            if head.level == "vocabulary" and f"heads.{head.name}.bias" not in weights:
                own = f"heads.{model.masking_head}."
                for name in [name for name in weights if name.startswith(own)]:
                    weights[name.replace(own, f"heads.{head.name}.")] = weights[name]
        # A new task starts as the model's default one, so that its outputs are the model's.
        rows = [model.tasks.index(t) if t in model.tasks else model.default_task for t in tasks]
        weights["encoder.tasks"] = weights["encoder.tasks"][[*rows, model.default_task]]
        for name, wanted in shapes.items():
            if name in weights:
                found[name] = self._fit(name, weights[name], wanted.shape, heads)
        return found

    def state_for(
        self,
        trainer: Pretrainer,
        tasks: Sequence[str],
        extending: bool,
        biases: Callable[[], Parameters],
    ) -> State:
        """An extended run also keeps the optimizer's state for every part that it had."""
        heads = trainer.heads
        weights = self.weights_for(trainer.abstract.parameters, heads, tasks)
        # They cost a read of the corpus, which a model with its own heads does not need.
        if any(head.predicts_pieces and head.piece_bias not in weights for head in heads):
            weights = biases() | weights
        state = trainer.fresh_state(weights)
        if not (self.run and extending):
            return state
        if (name := self.run.manifest["optimizer"]["name"]) != trainer.run.optimizer.name:
            raise UserError(f"--add-task keeps the run's optimizer, which is {name!r}.")
        stored = read_item(self.run.checkpoint(self.step), "optimizer")

        def restore(path: tuple[Any, ...], fresh: jax.Array) -> Any:
            keys, value = jax.tree_util.keystr(path, simple=True, separator="/").split("/"), stored
            if keys[0] not in stored:
                return fresh
            for key in keys:
                value = value[key if isinstance(value, Mapping) else int(key)]
            return place(self._fit(keys[-1], value, fresh.shape, heads), fresh.sharding)

        return State(state.parameters, jax.tree.map_with_path(restore, state.optimizer))

    def _fit(self, name: str, weight: Any, shape: tuple[int, ...], heads: Sequence[Head]) -> Any:
        """Tables lose rows that no input reaches, and new rows repeat the last one."""
        by_piece = [head.piece_bias for head in heads if head.predicts_pieces]
        is_table = name in by_piece or (part_of(name) == "encoder" and name.count(".") == 1)
        if is_table and len(weight) != shape[0]:
            weight = weight[np.minimum(np.arange(shape[0]), len(weight) - 1)]
        if weight.shape != shape:
            raise UserError(
                f"{name} has the shape {weight.shape} in {self.name}, and {shape} here."
            )
        return weight
