"""An exported model's README.md, with the front matter that the Hugging Face Hub reads.

The card is meant to be published, so it holds no path, and none of the user's text or labels.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from huggingface_hub import ModelCardData

from ernie_jax.errors import UserError
from ernie_jax.io import files
from ernie_jax.train.storage import provenance
from ernie_jax.train.storage.metrics_log import scored_lines
from ernie_jax.train.storage.provenance import Provenance
from ernie_jax.train.storage.run_folder import RunFolder

FILE = "README.md"

_PIPELINE_TAGS = {
    "ForMaskedLM": "fill-mask",
    "ForSequenceClassification": "text-classification",
    "ForTokenClassification": "token-classification",
    "ForQuestionAnswering": "question-answering",
}
_LANGUAGE_CODES = {"English": "en", "Chinese": "zh"}
_USAGE = """```python
from transformers import {auto_class}, AutoTokenizer

name = "OWNER/MODEL"  # This repository's name on the Hub, or its folder.
tokenizer = AutoTokenizer.from_pretrained(name)
model = {auto_class}.from_pretrained(name)
outputs = model(**tokenizer({texts}, return_tensors="pt"))
```"""


def render(folder: RunFolder, step: int, format: str, head: str, metric: str | None) -> str:
    """Returns the card for the checkpoint of `step`, exported in `format`.

    `head` is the end of transformers' class name, such as "ForMaskedLM". `metric` is the one that
    chooses a tuned model's best epoch.
    """
    origin, tuning = provenance.read(folder), folder.manifest.get("tuning")
    kind = tuning and tuning["kind"]
    languages = {name for corpus in origin.corpora for name in corpus.languages}
    front_matter = ModelCardData(
        library_name="transformers",
        pipeline_tag=(
            "text-ranking" if kind == "ranking" else _PIPELINE_TAGS.get(head, "feature-extraction")
        ),
        base_model=origin.base_model,
        language=[code for name, code in _LANGUAGE_CODES.items() if name in languages] or None,
        tags=["ernie-jax", format],
    )
    is_pair = tuning and len(tuning["texts"]) == 2
    texts = '"Who wrote it?", "Ada wrote it."' if is_pair else '"Ada wrote it."'
    blocks = [
        f"---\n{front_matter.to_yaml()}\n---",
        f"# A text encoder for {kind}" if kind else "# A pre-trained text encoder",
        _summary(folder, origin, format),
        "## Usage",
        _USAGE.format(auto_class=f"AutoModel{head}", texts=texts),
        "## Training data",
        *(_data(origin) or ["The run did not record the size of its data."]),
        "## Recipe",
        *_recipe(folder, step),
        "## Scores",
        *(_dev_scores(folder, step, metric, origin) if metric else _held_out_scores(folder, step)),
    ]
    return "\n\n".join(blocks) + "\n"


def _summary(folder: RunFolder, origin: Provenance, format: str) -> str:
    encoder, base = folder.encoder, origin.base_model
    if base:
        start = f"Its base model is [{base}](https://huggingface.co/{base})."
    else:
        start = "It started from an earlier model." if folder.init else "It started from scratch."
    return (
        f"This model was trained with ernie_jax, and is stored in transformers' `{format}` format. "
        f"It has {encoder.layers} layer(s) of width {encoder.width:,}, {encoder.heads} attention "
        f"head(s) and a vocabulary of {encoder.vocab_size:,} tokens. {start}"
    )


def _data(origin: Provenance) -> list[str]:
    blocks = []
    if examples := origin.examples:
        blocks.append(
            f"It was tuned on {examples.train:,} examples, and scored on {examples.dev:,}."
        )
    if origin.corpora:
        rows = (
            (f"{number}", f"{corpus.documents:,}", f"{corpus.tokens:,}", f"{corpus.weight:.0%}")
            for number, corpus in enumerate(origin.corpora, 1)
        )
        blocks.append(_table(("Pre-training corpus", "Documents", "Tokens", "Share"), rows))
    return blocks


def _recipe(folder: RunFolder, step: int) -> list[str]:
    manifest = folder.manifest
    optimizer, is_tuned = manifest["optimizer"], "tuning" in manifest
    size, length = manifest["batch_size"], manifest["seq_len"]
    batch = "examples of at most" if is_tuned else "rows of"
    rows = [
        ("Steps", f"{step:,} of {manifest['steps']:,} planned"),
        ("Batch", f"{size:,} {batch} {length:,} tokens"),
        ("Optimizer", _code(optimizer["name"])),
        ("Peak learning rate", f"{optimizer['learning_rate']:g}"),
        ("Weight decay", f"{optimizer['weight_decay']:g}"),
        ("Seed", f"{manifest['seed']}"),
    ]
    if long_rows := manifest.get("long_rows"):
        rows.insert(2, ("Last stage", f"{long_rows[2]:,} rows of {long_rows[0]:,} tokens"))
    settings = _table(("Setting", "Value"), rows)
    if is_tuned:
        return [settings]
    tasks = ((_code(task), f"{n:,}") for task, n in folder.steps_by_task(step).items())
    return [settings, _table(("Task", "Steps"), tasks)]


def _held_out_scores(folder: RunFolder, step: int) -> list[str]:
    scores = next((line["eval"] for line in _scored_steps(folder) if line["step"] == step), None)
    if not scores:
        return [f"The run has no held-out scores for step {step:,}."]
    columns = {"accuracy": ".1%", "chance": ".1%", "loss": ".3f", "targets": ",.0f"}
    rows = (
        (_code(name), *(_number(score.get(key), spec) for key, spec in columns.items()))
        for name, score in scores.items()
    )
    header = "Objective", "Accuracy", "Accuracy by guessing", "Loss", "Targets"
    return [f"These are on held-out text, at step {step:,}.", _table(header, rows)]


def _dev_scores(folder: RunFolder, step: int, metric: str, origin: Provenance) -> list[str]:
    """A tuned checkpoint holds the best epoch up to its step, and the later of two equals."""
    if step == folder.manifest["steps"] and (path := folder.path / "eval.json").exists():
        scores = dict(files.read_json(path))
    else:
        epochs = [line["eval"] for line in _scored_steps(folder) if line["step"] <= step]
        scores = max(reversed(epochs), key=lambda scores: scores[metric], default={})
    if not scores:
        return ["The run has no dev scores."]
    trains_on_dev = origin.examples and origin.examples.trains_on_dev
    if scores.pop("training_scores", trains_on_dev):
        data = "the training examples, so they overstate what new text will get"
    else:
        data = "the dev set"
    rows = ((_code(name), _number(value, ".4f")) for name, value in scores.items())
    intro = f"The best epoch by {_code(metric)} was kept. These are its scores on {data}."
    return [intro, _table(("Metric", "Score"), rows)]


def _scored_steps(folder: RunFolder) -> list[Mapping[str, Any]]:
    """A missing or damaged log costs the card its scores, and must not stop the export."""
    with suppress(UserError):
        log = files.read_bytes(folder.metrics) if folder.metrics.exists() else b""
        # A run that is still going may have written only part of its last line.
        return [*scored_lines(log[: log.rfind(b"\n") + 1], folder.metrics)]
    return []


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _code(name: str) -> str:
    """Returns a stored name as inline code, without any character that could end the code."""
    return "`" + re.sub(r"[^\w+.-]", "_", name) + "`"


def _number(value: object, spec: str) -> str:
    return format(value, spec) if isinstance(value, int | float) else "–"
