"""A model on the host, with all that is needed to use it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ernie_jax.corpus.vocabulary import Vocabulary
from ernie_jax.data.schema import Head
from ernie_jax.model.config import EncoderConfig


@dataclass(frozen=True)
class Trained:
    encoder: EncoderConfig
    heads: Sequence[Head]
    parameters: Mapping[str, np.ndarray]
    vocabulary: Vocabulary
    tasks: Sequence[str]  # By id.
    default_task: int  # The one to use when a caller names none.
    format: str = "ernie"  # That of the model that it started from.
    objectives: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # Their settings.
    # Of a fine-tuned model: its task's `kind`, its `outputs`' names, and the `length` it reads.
    tuning: Mapping[str, Any] = field(default_factory=dict)

    @property
    def masking_head(self) -> str | None:
        """The one that was trained with the default task's embedding, if there are several."""
        names = [head.name for head in self.heads if head.level == "vocabulary"]
        own = self.tasks[self.default_task].split("+")
        return max(names, key=own.__contains__, default=None)

    @property
    def detecting_head(self) -> str | None:
        return next((head.name for head in self.heads if head.level == "replaced"), None)

    @property
    def whole_heads(self) -> list[Head]:
        """A public discriminator comes without the generator that it would be scored against."""
        return [h for h in self.heads if not h.predicts_pieces or h.piece_bias in self.parameters]

    def detecting(self) -> "Trained":
        """With the task that brought the detecting head as its default."""
        own = (id for id, task in enumerate(self.tasks) if self.detecting_head in task.split("+"))
        return replace(self, default_task=next(own, self.default_task))

    def objection(self, format: str) -> str | None:
        """Why transformers' classes of that format cannot compute this model, if they cannot."""
        encoder = self.encoder
        if encoder.is_modern != (format == "modernbert"):
            return f"this one has the {encoder.block} block, and models/*.gin chooses a run's block"
        if format == "roberta" and encoder.activation != "gelu":
            return "it needs the exact GELU"
        if format != "electra" and encoder.table_width != encoder.width:
            return "its embeddings are as wide as its layers"
        pools = bool(self.tuning) and self.heads[0].level == "sentence"
        if pools and not encoder.is_modern and (format == "electra") != (encoder.pooler == "gelu"):
            return f"its classifier does not pool with {encoder.pooler}"
        return None

    @property
    def task_order(self) -> list[int]:
        """Pipelines pass no task id, so the default task changes places with task 0."""
        order = list(range(self.encoder.task_types))
        order[0], order[self.default_task] = self.default_task, 0
        return order
