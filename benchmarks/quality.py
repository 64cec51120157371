"""What an hour buys: the default recipe beside ModernBERT's published one. It resumes.

python -m benchmarks.quality DATA --out FOLDER [--only race minutes] [--seeds N]
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ernie_jax
from benchmarks.harness import Result, apart
from benchmarks.lab import kept, tabulate
from benchmarks.sets import SETS

_ROWS, _LENGTH = 32, 64
_OUR_STEPS, _PUBLISHED_STEPS = 750, 3000  # Both reach about the same loss.
_SENTENCE_OBJECTIVES = "sentence_distance", "sentence_reordering"


def ours(corpus: Path, out: Path, **options: Any) -> Result:
    """Returns the last held-out scores, and leaves the exported model in `out`."""
    with tempfile.TemporaryDirectory() as run:
        last = ernie_jax.pretrain(corpus, run, quiet=True, **options)
        ernie_jax.export(run, out, quiet=True)
    scores = last.get("eval", {})
    gains = {
        f"{name}, over chance": 100 * (scores[name]["accuracy"] - scores[name]["chance"])
        for name in _SENTENCE_OBJECTIVES
        if name in scores
    }
    return {"steps": last["step"], **gains}


def published(corpus: Path, out: Path, seed: int, steps: int) -> Result:
    """The recipe of ModernBERT and Ettin in `Trainer`, with the head on masked positions only."""
    import torch
    import transformers

    from ernie_jax.corpus.store.blend import blend_of, sample_text

    transformers.set_seed(seed)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(corpus)
    first, last = tokenizer.cls_token_id, tokenizer.sep_token_id
    text = torch.tensor(sample_text(blend_of(corpus), 2**62)).long()
    rows = text[: len(text) - len(text) % (_LENGTH - 2)].view(-1, _LENGTH - 2)
    rows = torch.hstack([torch.full((len(rows), 1), first), rows, torch.full((len(rows), 1), last)])
    rotary = {"rope_type": "default", "rope_theta": 10_000.0}
    config = transformers.ModernBertConfig(
        vocab_size=len(tokenizer),
        hidden_size=128,
        intermediate_size=320,
        num_hidden_layers=2,
        num_attention_heads=4,
        rope_parameters={"full_attention": dict(rotary), "sliding_attention": dict(rotary)},
        sparse_prediction=True,
        pad_token_id=tokenizer.pad_token_id,
        **dict.fromkeys(("cls_token_id", "bos_token_id"), first),
        **dict.fromkeys(("sep_token_id", "eos_token_id"), last),
    )
    arguments = transformers.TrainingArguments(
        str(out),
        max_steps=steps,
        per_device_train_batch_size=_ROWS,
        learning_rate=3e-3,
        weight_decay=0.1,
        adam_beta2=0.98,
        adam_epsilon=1e-6,
        warmup_steps=round(0.03 * steps),
        lr_scheduler_type="warmup_stable_decay",
        lr_scheduler_kwargs={"num_decay_steps": round(0.6 * steps), "decay_type": "linear"},
        seed=seed,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm_probability=0.3)
    model = transformers.ModernBertForMaskedLM(config)
    transformers.Trainer(model, arguments, collator, [{"input_ids": row} for row in rows]).train()
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)
    return {"steps": steps}


def score(data: Path, model: Path, seed: int, downstream: bool) -> Result:
    from benchmarks.scoring import Judge, read_labelled

    judge = Judge(model)
    if not downstream:
        return {"loss": judge.loss(data / "wikipedia_en" / "heldout.jsonl.xz")}
    result = {"BLiMP": judge.blimp(data / "blimp" / "pairs.jsonl.xz")}
    for title, name in (("TREC-512", "trec"), ("AG-512", "agnews")):
        train, dev = map(read_labelled, SETS[name].files(data))
        result[title] = judge.few_shot(train, dev, seed)
    return result


def _timed(train: Callable[[], Result]) -> Result:
    """A whole job in a fresh process, with its imports and compilation."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache
        started = time.monotonic()
        return dict(apart(train)) | {"seconds": time.monotonic() - started}


def _contestants(
    experiment: str, corpus: Path, seed: int, scale: float
) -> dict[str, Callable[[Path], Result]]:
    if experiment == "minutes":
        return {"defaults": partial(ours, corpus, minutes=10 * scale, gin_bindings={"SEED": seed})}
    bindings = {"BATCH_SIZE": _ROWS, "SEQ_LEN": _LENGTH, "SEED": seed, "Run.eval_batches": 0}
    bindings["TRAIN_STEPS"] = round(_OUR_STEPS * scale)
    gin_files = ["models/modern_tiny.gin", "schedules/bert.gin", "runs/without_tensorflow.gin"]
    return {
        "ours": partial(ours, corpus, gin_files=gin_files, gin_bindings=bindings),
        "Trainer": partial(published, corpus, seed=seed, steps=round(_PUBLISHED_STEPS * scale)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="With wikipedia_en, blimp, trec and agnews.")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=["race", "minutes"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="Of the steps and the minutes.")
    options = parser.parse_args()
    data, out = options.data, options.out
    if not (corpus := out / "corpus").exists():
        text, held_out = (
            data / "wikipedia_en" / f"{n}.jsonl.xz" for n in ("train-0[0-3]", "heldout")
        )
        ernie_jax.prepare(text, corpus, validation=held_out, vocab_size=8192, quiet=True)

    for experiment in options.only or ["race", "minutes"]:
        table: dict[str, dict[str, list[float]]] = {}
        for seed in range(options.seeds):
            for name, train in _contestants(experiment, corpus, seed, options.scale).items():
                model = out / f"{name}-{seed}"
                result = kept(model.with_suffix(".json"), partial(_timed, partial(train, model)))
                judge = partial(apart, score, data, model, seed, experiment == "minutes")
                result |= kept(model.with_suffix(".scores.json"), judge)
                print(name, seed, result, flush=True)
                for column, value in result.items():
                    table.setdefault(name, {}).setdefault(column, []).append(value)
        tabulate(experiment, table, with_mean=False, digits=2)


if __name__ == "__main__":
    main()
