"""Scoring an exported model in transformers, so that none of our code judges it."""

import json
import lzma
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch.nn import functional

from benchmarks.peers import DEVICE

_LENGTH, _PARAGRAPHS, _SHORTEST_PARAGRAPH = 64, 1000, 400
_SHOTS, _EPOCHS, _BATCH, _RATES = 512, 8, 32, (7e-4, 2e-3)
_SIDES = "sentence_good", "sentence_bad"

LabelledData = list[tuple[str, str]]


def read_json_lines(path: Path) -> list[Any]:
    with lzma.open(path, "rt") as file:
        return [json.loads(line) for line in file]


def read_labelled(path: Path) -> LabelledData:
    """Each row's text, from all its other columns, and its label."""
    with lzma.open(path, "rt") as file:
        header, *rows = (line.rstrip("\n").split("\t") for line in file)
    at = header.index("label")
    return [(" ".join(row[:at] + row[at + 1 :]), row[at]) for row in rows]


class Judge:
    def __init__(self, folder: Path) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._folder, self._tokenizer = folder, transformers.AutoTokenizer.from_pretrained(folder)
        self._model = transformers.AutoModelForMaskedLM.from_pretrained(folder).to(DEVICE).eval()

    def loss(self, held_out: Path) -> float:
        """On the openings of long paragraphs, with 15% of the pieces replaced by [MASK]."""
        paragraphs = [p for row in read_json_lines(held_out) for p in row["text"].split("\n")]
        long = [p for p in paragraphs if len(p) > _SHORTEST_PARAGRAPH]
        ids = self._tokenizer(long[:: max(1, len(long) // _PARAGRAPHS)])["input_ids"]
        rows = np.array([[*row[: _LENGTH - 1], row[-1]] for row in ids if len(row) >= _LENGTH])
        hidden = np.random.default_rng(0).random(rows.shape) < 0.15
        hidden[:, [0, -1]] = False
        return float(-self._log_probabilities(rows, hidden).mean())

    def blimp(self, pairs: Path) -> float:
        """How often the good sentence has the higher sum, masking each of its pieces in turn."""
        texts = [row[key] for row in read_json_lines(pairs) for key in _SIDES]
        ids, sums = self._tokenizer(texts)["input_ids"], np.zeros(len(texts))
        lengths = np.array([len(row) for row in ids])
        for length in np.unique(lengths):
            (which,), inner = np.nonzero(lengths == length), length - 2
            rows = np.repeat([ids[n] for n in which], inner, 0)
            hidden = np.tile(np.eye(length, dtype=bool)[1:-1], (len(which), 1))
            sums[which] = self._log_probabilities(rows, hidden).reshape(-1, inner).sum(1)
        return float(100 * (sums[::2] > sums[1::2]).mean())

    def few_shot(self, train: LabelledData, dev: LabelledData, seed: int) -> float:
        """Accuracy after tuning on 512 examples, at the better of two rates."""
        shots = random.Random(seed).sample(train, _SHOTS)
        return max(self._tuned_accuracy(shots, dev, rate, seed) for rate in _RATES)

    @torch.no_grad()
    def _log_probabilities(self, rows: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        model, found = self._model, []
        size = 2 ** (12 if DEVICE == "cpu" else 17) // rows.shape[1]
        for ids, mask in zip(*(torch.tensor(x).split(size) for x in (rows, hidden)), strict=True):
            ids, mask = ids.to(DEVICE), mask.to(DEVICE)
            masked = ids.masked_fill(mask, self._tokenizer.mask_token_id)
            states = model.base_model(masked).last_hidden_state[mask]
            logits = (
                model.cls(states) if hasattr(model, "cls") else model.decoder(model.head(states))
            )
            found.append(-functional.cross_entropy(logits, ids[mask], reduction="none"))
        return torch.cat(found).cpu().numpy()

    def _tuned_accuracy(
        self, train: LabelledData, dev: LabelledData, rate: float, seed: int
    ) -> float:
        """Mean pooling and a new linear head, with a short warm-up and a linear decay."""
        torch.manual_seed(seed)
        classes = sorted({label for _, label in train + dev})
        encoder = transformers.AutoModel.from_pretrained(self._folder).to(DEVICE).train()
        head = torch.nn.Linear(encoder.config.hidden_size, len(classes), device=DEVICE)
        optimizer = torch.optim.AdamW([*encoder.parameters(), *head.parameters()], rate)
        steps = _EPOCHS * len(train) // _BATCH
        schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)

        def run(rows: Sequence[tuple[str, str]]) -> tuple[Any, Any]:
            options = {"truncation": True, "max_length": _LENGTH, "return_tensors": "pt"}
            batch = self._tokenizer([text for text, _ in rows], padding=True, **options).to(DEVICE)
            real = batch["attention_mask"][..., None]
            means = (encoder(**batch).last_hidden_state * real).sum(1) / real.sum(1)
            return head(means), torch.tensor([classes.index(c) for _, c in rows], device=DEVICE)

        for _ in range(_EPOCHS):
            for chosen in torch.randperm(len(train)).split(_BATCH):
                functional.cross_entropy(*run([train[n] for n in chosen])).backward()
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
        encoder.eval()
        with torch.no_grad():
            results = [run(dev[start : start + 256]) for start in range(0, len(dev), 256)]
        right = sum(int((logits.argmax(1) == labels).sum()) for logits, labels in results)
        return 100 * right / len(dev)
