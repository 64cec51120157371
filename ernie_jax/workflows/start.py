"""A trained model to start from, and the settings that suit it."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import xxhash

from ernie_jax import files
from ernie_jax.adapt.packing import HEAD
from ernie_jax.adapt.prompts.spare import SPARE
from ernie_jax.adapt.prompts.stored import StoredPrompt
from ernie_jax.corpus.store import Corpus
from ernie_jax.errors import UserError, require
from ernie_jax.hub.load import load
from ernie_jax.hub.trained import Trained
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.parameters import Parameters, part_of
from ernie_jax.model_files import ModelFiles
from ernie_jax.tasks.catalog import BUILT_IN
from ernie_jax.train.config import Run
from ernie_jax.train.run_folder import RunFolder
from ernie_jax.workflows import settings
from ernie_jax.workflows.export import load_trained

# A third of the rate from scratch, which also falls with the width.
_RATE_AT_BASE, _BASE_WIDTH = 1e-4, 768
_FIXED = (
    *("block", "layers", "width", "table_width", "heads", "feed_forward"),
    *("activation", "norm_epsilon", "attention_bias"),
)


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
        if not folder.has_begun:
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
            advice = " That is the prompt's model; if it has moved, give predict --model."
            raise UserError(f"{error}{'' if model else advice}") from None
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

    def defaults(self, extending: bool = False) -> settings.Defaults:
        """The user's own settings override them."""
        encoder = self.model.encoder
        values = settings.values_of(EncoderConfig, asdict(encoder))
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
                values |= settings.values_of(cls, chosen)
        return ["runs/adapt.gin", values]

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
        length, positions = run.long_seq_len or run.seq_len, self.model.encoder.positions
        if length > positions and not run.encoder.is_modern:  # Rotary positions have no table.
            raise UserError(f"SEQ_LEN = {length}, but {self.name} has {positions} positions.")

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
