"""Labelling raw text with a tuned classifier, to make a pool for `meta-prompt`."""

from collections.abc import Mapping, Sequence

from ernie_jax.adapt.kinds.classification import Classification
from ernie_jax.adapt.labelled import LabelledData
from ernie_jax.adapt.loaded import LoadedModel
from ernie_jax.adapt.prompts import pool as pools
from ernie_jax.adapt.prompts.names import by_label
from ernie_jax.adapt.sources import rows_of
from ernie_jax.adapt.table import Fields
from ernie_jax.errors import require
from ernie_jax.io.tables.memory import Source
from ernie_jax.model.pretrained import Pretrained


class Labeller:
    def __init__(self, tuned: Pretrained, base: float | None, custom: Mapping[str, float]) -> None:
        """A label's default threshold is halfway between chance level and 1."""
        record = tuned.tuning
        require(record["kind"] == "classification", f"--labeller {tuned.name} is not a classifier.")
        self.labels, self._texts = record["outputs"], record["texts"]
        base = (1 + 1 / len(self.labels)) / 2 if base is None else base
        overrides = by_label(custom, self.labels, "--threshold")
        self._thresholds = dict.fromkeys(self.labels, base) | overrides

    def label(
        self,
        model: LoadedModel,
        source: Source,
        text_fields: Sequence[str],
        encoding: str,
        seed: int,
    ) -> LabelledData:
        parts = rows_of(source, Fields("texts", self._texts), text_fields, encoding)
        examples = [Classification.read(row, labelled=False) for rows in parts for row in rows]
        examples = [example for example in examples if any(example.texts)]
        predictions = model.predict([example.texts for example in examples])
        kept = pools.confident(examples, predictions, self._thresholds, seed)
        fields = Fields("texts", self._texts, "label")
        return LabelledData(Classification(self.labels), fields, kept, kept, 0)
