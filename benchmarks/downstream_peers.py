"""The PyTorch side of the downstream benchmark. It shares only our file readers and metrics."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks.downstream_job import Job
from benchmarks.harness import Result
from benchmarks.sets import SETS
from ernie_jax.adapt.kinds.kind import Example, Prediction
from ernie_jax.adapt.labelled import LabelledData
from ernie_jax.train.config import Optimizer

ON_GPU = torch.cuda.is_available()
_DEVICE, _DTYPE, _BATCH = ("cuda", torch.bfloat16, 256) if ON_GPU else ("cpu", torch.float32, 32)

Features = list[dict[str, Any]]
# The features of some examples, and a function from the model's outputs on them to predictions.
Encoded = tuple[Features, Callable[[Any], list[Prediction]]]


def finetune(job: Job) -> Result:
    """`Trainer`, padding each batch to its longest example and scoring after each epoch."""
    transformers.set_seed(job.seed)
    which, usual = SETS[job.set], Optimizer()
    task = LabelledData.read(*which.files(job.data), None, (), which.label_field, "utf-8")
    encode, suffix, collator = _BY_KIND[task.kind.name]
    tokenizer = transformers.AutoTokenizer.from_pretrained(job.model)
    model = getattr(transformers, f"AutoModelFor{suffix}").from_pretrained(
        job.model,
        num_labels=len(task.kind.outputs),
        attention_probs_dropout_prob=0.0,
        problem_type="multi_label_classification" if task.kind.name == "ranking" else None,
    )
    (train, _), (dev, decode) = (
        encode(examples, task, tokenizer, job.length) for examples in (task.train, task.dev)
    )
    arguments = transformers.TrainingArguments(
        f"{job.out}-peer",
        num_train_epochs=job.epochs,
        learning_rate=job.rate,
        per_device_train_batch_size=32,
        per_device_eval_batch_size=_BATCH,
        warmup_steps=0.06,
        weight_decay=usual.weight_decay,
        adam_beta2=usual.beta2,
        adam_epsilon=usual.epsilon,
        bf16=ON_GPU,
        seed=job.seed,
        eval_strategy="epoch",
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        model,
        arguments,
        collator(tokenizer),
        train,
        dev,
        compute_metrics=lambda found: task.kind.score(task.dev, decode(found.predictions)),
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    trainer.save_model()
    key = f"eval_{which.metric}"
    return {which.metric: max(line[key] for line in trainer.state.log_history if key in line)}


def _sequences(
    examples: Sequence[Example], task: LabelledData, tokenizer: Any, length: int
) -> Encoded:
    """As in run_glue.py."""
    texts = map(list, zip(*(example.texts for example in examples), strict=True))
    encoded, names = tokenizer(*texts, truncation=True, max_length=length), task.kind.outputs
    encoded["labels"] = [names.index(e.label) if len(names) > 1 else e.label for e in examples]
    if task.kind.name == "ranking":
        best = max(example.label for example in task.train)
        encoded["labels"] = [[example.label / best] for example in examples]

    def decode(logits: np.ndarray) -> list[Prediction]:
        return [{"label": names[row.argmax()], "score": float(row[0])} for row in logits]

    return _features(encoded), decode


def _words(examples: Sequence[Example], task: LabelledData, tokenizer: Any, length: int) -> Encoded:
    """As in run_ner.py: each word is tokenized alone, and its first piece is labelled."""
    words = [[e.texts[0][start:end] for start, end in e.source] for e in examples]
    encoded = tokenizer(words, is_split_into_words=True, truncation=True, max_length=length)
    names, firsts = task.kind.outputs, []
    encoded["labels"] = [[-100] * len(ids) for ids in encoded["input_ids"]]
    for number, example in enumerate(examples):
        owners = encoded.word_ids(number)
        firsts.append({word: owners.index(word) for word in owners if word is not None})
        for word, at in firsts[-1].items():
            encoded["labels"][number][at] = names.index(example.label[word])

    def decode(logits: np.ndarray) -> list[Prediction]:
        return [
            {"tags": [names[best[at[w]]] if w in at else "O" for w in range(len(sentence))]}
            for best, at, sentence in zip(logits.argmax(-1), firsts, words, strict=True)
        ]

    return _features(encoded), decode


def _questions(
    examples: Sequence[Example], task: LabelledData, tokenizer: Any, length: int
) -> Encoded:
    """As in run_qa.py."""
    questions, contexts = map(list, zip(*(example.texts for example in examples), strict=True))
    windows = {"max_length": length, "stride": min(128, length // 3), "truncation": "only_second"}
    more = {"return_overflowing_tokens": True, "return_offsets_mapping": True}
    encoded = tokenizer(questions, contexts, **windows, **more)
    owners, offsets = encoded.pop("overflow_to_sample_mapping"), encoded.pop("offset_mapping")
    features = _features(encoded)
    for number, feature in enumerate(features):
        text, start = examples[owners[number]].label[0]
        ends = [encoded.char_to_token(number, at, 1) for at in (start, start + len(text) - 1)]
        feature["start_positions"], feature["end_positions"] = (0, 0) if None in ends else ends

    def decode(logits: Any) -> list[Prediction]:
        best = [(-np.inf, "")] * len(examples)
        for number, (owner, starts, ends) in enumerate(zip(owners, *logits, strict=True)):
            inside = np.flatnonzero([part == 1 for part in encoded.sequence_ids(number)])
            gaps = inside - inside[:, None]
            totals = np.where(
                (gaps >= 0) & (gaps < 50), starts[inside, None] + ends[inside], -np.inf
            )
            first, last = inside[list(np.unravel_index(totals.argmax(), totals.shape))]
            answer = contexts[owner][offsets[number][first][0] : offsets[number][last][1]]
            best[owner] = max(best[owner], (totals.max(), answer))
        return [{"answer": answer} for _, answer in best]

    return features, decode


def _features(encoded: Any) -> Features:
    return [dict(zip(encoded, row, strict=True)) for row in zip(*encoded.values(), strict=True)]


_BY_KIND: dict[str, Any] = {
    "classification": (_sequences, "SequenceClassification", transformers.DataCollatorWithPadding),
    "regression": (_sequences, "SequenceClassification", transformers.DataCollatorWithPadding),
    "ranking": (_sequences, "SequenceClassification", transformers.DataCollatorWithPadding),
    "tagging": (_words, "TokenClassification", transformers.DataCollatorForTokenClassification),
    "answering": (_questions, "QuestionAnswering", transformers.DataCollatorWithPadding),
}


def predict(model: Path, file: Path, length: int) -> Result:
    """Faster than a pipeline: batches of like length, and no waiting for each one's result."""
    texts = sorted(_texts(file), key=len)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    network = transformers.AutoModelForSequenceClassification.from_pretrained(model, dtype=_DTYPE)
    network, chances = network.to(_DEVICE), []
    with torch.inference_mode():
        for at in range(0, len(texts), _BATCH):
            batch = tokenizer(
                texts[at : at + _BATCH], padding=True, truncation=True, max_length=length
            )
            tensors = {name: torch.from_numpy(np.array(x)).to(_DEVICE) for name, x in batch.items()}
            chances.append(network(**tensors).logits.softmax(-1))
    return {"rows": len(torch.cat(chances).tolist())}


def embed(model: str, file: Path, length: int) -> Result:
    from sentence_transformers import SentenceTransformer

    network = SentenceTransformer(model, device=_DEVICE, model_kwargs={"dtype": _DTYPE})
    network.max_seq_length = length
    return {"rows": len(network.encode(_texts(file), batch_size=_BATCH))}


def _texts(file: Path) -> list[str]:
    return [json.loads(line)["text"] for line in file.read_text().splitlines()]
