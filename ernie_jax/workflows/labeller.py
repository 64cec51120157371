"""Labelling raw text with a tuned classifier, to make a pool for `meta-prompt`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ernie_jax.adapt.kinds import Classification
from ernie_jax.adapt.labelled import Labelled
from ernie_jax.adapt.prompts import pool as pools
from ernie_jax.adapt.prompts.names import by_label
from ernie_jax.adapt.table import Fields
from ernie_jax.errors import require
from ernie_jax.workflows.downstream import rows_of
from ernie_jax.workflows.predict import predict
from ernie_jax.workflows.start import Start


class Labeller:
    def __init__(self, tuned: str | Path, usual: float | None, given: Mapping[str, float]) -> None:
        """A label's threshold is by default halfway from a blind guess to certainty."""
        self._tuned, record = tuned, Start.open_tuned(tuned).model.tuning
        require(record["kind"] == "classification", f"--labeller {tuned} is not a classifier.")
        self.labels, self._texts = record["outputs"], record["texts"]
        usual = (1 + 1 / len(self.labels)) / 2 if usual is None else usual
        own = by_label(given, self.labels, "--threshold")
        self._thresholds = dict.fromkeys(self.labels, usual) | own

    def label(
        self, source: str | Path, text_fields: Sequence[str], encoding: str, seed: int
    ) -> Labelled:
        parts = rows_of(source, Fields("texts", self._texts), text_fields, encoding)
        examples = [Classification.read(row, labelled=False) for rows in parts for row in rows]
        examples = [example for example in examples if any(example.texts)]
        predictions = predict(self._tuned, [example.texts for example in examples], quiet=True)
        kept = pools.confident(examples, predictions, self._thresholds, seed)
        fields = Fields("texts", self._texts, "label")
        return Labelled(Classification(self.labels), fields, kept, kept, 0)
