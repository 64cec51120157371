"""The PyTorch side: transformers as it comes, and the fastest version that we can make of it."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import transformers
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.harness import Result, throughput
from ernie_jax.corpus.store import Corpus
from ernie_jax.data.schema import UNSCORED
from ernie_jax.data.stream import Example, Stream
from ernie_jax.hub.export import transformers_config
from ernie_jax.hub.modernbert import SPECIAL_ROLES
from ernie_jax.settings.pretraining import make_curriculum
from ernie_jax.train.config import Run
from ernie_jax.train.curriculum import Curriculum

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MASKING = "knowledge_masking"
_WARM_UP = 3

Tensors = dict[str, torch.Tensor]


def as_it_comes(corpus: str, run: Run, steps: int, attention_dropout: float) -> Result:
    plan = make_curriculum(Corpus(corpus), run)
    model = _model(plan, attention_probs_dropout_prob=attention_dropout)

    def loss(batch: Tensors) -> Any:
        return model(input_ids=batch["tokens"], labels=batch["labels"]).loss

    return _time(model, loss, list(_full_rows(plan, steps)))


def modernbert(corpus: str, run: Run, steps: int) -> Result:
    """With its option to run the head on masked positions only, and SDPA attention."""
    plan = make_curriculum(Corpus(corpus), run)
    config = transformers_config(plan.run.encoder, "modernbert") | {"sparse_prediction": True}
    special = plan.corpus.vocabulary.special
    config |= {f"{name}_token_id": special[role] for name, role in SPECIAL_ROLES.items()}
    model = transformers.ModernBertForMaskedLM(transformers.ModernBertConfig.from_dict(config))

    def loss(batch: Tensors) -> Any:
        return model(input_ids=batch["tokens"], labels=batch["labels"]).loss

    return _time(model.to(DEVICE).train(), loss, list(_full_rows(plan, steps)))


def tuned(corpus: str, run: Run, steps: int, variant: str, microbatches: int = 1) -> Result:
    """Our shortcuts, on transformers' weights.

    One product for Q, K and V, a padded vocabulary, no mask, and the last layer and the head on
    masked positions only. `variant` is "eager", "compiled", or "cudnn" (compiled, with cuDNN's
    flash attention).
    """
    plan = make_curriculum(Corpus(corpus), run)
    model = _model(plan, vocab_size=plan.run.encoder.padded_vocab_size)
    prepare: Any = (lambda f: f) if variant == "eager" else torch.compile

    @prepare
    def layer(block: Any, x: Any, only: Any) -> Any:
        dense = block.attention.self.query, block.attention.self.key, block.attention.self.value
        qkv = functional.linear(
            x, torch.cat([d.weight for d in dense]), torch.cat([d.bias for d in dense])
        )
        q, k, v = qkv.unflatten(-1, (3, run.encoder.heads, -1)).unbind(2)
        context = functional.scaled_dot_product_attention(*(y.transpose(1, 2) for y in (q, k, v)))
        context = context.transpose(1, 2).flatten(2)
        if only is not None:
            x, context = (
                y.gather(1, only[..., None].expand(-1, -1, y.shape[2])) for y in (x, context)
            )
        x = block.attention.output(context, x)
        return block.output(block.intermediate(x), x).to(context.dtype)

    @prepare
    def head(x: Any, labels: Any) -> Any:
        return functional.cross_entropy(model.cls(x).flatten(0, 1), labels.flatten())

    @prepare
    def embed(tokens: Any) -> Any:
        return model.ernie.embeddings(tokens).to(torch.bfloat16 if DEVICE == "cuda" else None)

    def loss(batch: Tensors) -> Any:
        x, blocks = embed(batch["tokens"]), model.ernie.encoder.layer
        for block in blocks:
            x = layer(block, x, batch["positions"] if block is blocks[-1] else None)
        return head(x, batch["hidden"])

    kernel = SDPBackend.CUDNN_ATTENTION if variant == "cudnn" else SDPBackend.FLASH_ATTENTION
    with sdpa_kernel(kernel) if DEVICE == "cuda" else nullcontext():
        return _time(model, loss, list(_full_rows(plan, steps)), microbatches=microbatches)


def grouped_by_length(corpus: str, run: Run) -> Result:
    """transformers on every example of a run, in batches of like length and of our size."""
    plan = make_curriculum(Corpus(corpus), run)
    model = _model(plan)
    width, levels = run.encoder.width, {head.name: head.level for head in plan.heads}
    model.pooler = torch.nn.Linear(width, width, device=DEVICE)
    model.others = torch.nn.ModuleDict(
        {h.name: torch.nn.Linear(width, h.classes) for h in plan.heads if h.name != MASKING}
    ).to(DEVICE)

    def loss(batch: Tensors) -> Any:
        states = model.ernie(
            batch["tokens"], batch["real"], batch["sentence_ids"]
        ).last_hidden_state
        total: Any = 0.0
        for name in levels.keys() & batch.keys():
            read = torch.tanh(model.pooler(states[:, 0])) if levels[name] == "sentence" else states
            logits = (model.cls if name == MASKING else model.others[name])(read)
            total += functional.cross_entropy(logits.flatten(0, -2), batch[name].flatten())
        return total

    batches = list(_grouped_batches(plan))
    np.random.default_rng(0).shuffle(batches)
    # Every shape is met once before the clock starts.
    return _time(model, loss, batches * 2, warm_up=len(batches))


def _model(plan: Curriculum, **changes: Any) -> Any:
    config = transformers_config(plan.run.encoder, "ernie") | changes
    return transformers.ErnieForMaskedLM(transformers.ErnieConfig(**config)).to(DEVICE).train()


def _full_rows(plan: Curriculum, steps: int) -> Iterator[dict[str, np.ndarray]]:
    """Our rows as single examples with no padding, so that the peer needs no attention mask."""
    plan = make_curriculum(plan.corpus, replace(plan.run, steps=steps + _WARM_UP))
    for step in range(1, plan.steps + 1):
        batch = plan.batch(step)
        positions, hidden, _ = batch.targets[MASKING]
        assert positions is not None
        labels = np.full_like(batch.tokens, UNSCORED)
        rows, slots = np.nonzero(hidden != UNSCORED)
        labels[rows, positions[rows, slots]] = hidden[rows, slots]
        yield {"tokens": batch.tokens, "labels": labels, "positions": positions, "hidden": hidden}


def _grouped_batches(plan: Curriculum) -> Iterator[dict[str, np.ndarray]]:
    run = plan.run
    for name, steps in plan.stages.steps_until(plan.steps).items():
        stream = Stream(plan.tasks[name], plan.corpus, run.seq_len, run.seed)
        rows = stream.rows(np.arange(steps * run.batch_size))
        examples = sorted(rows.examples(), key=lambda example: -len(example.tokens))
        while examples:
            length = -(-len(examples[0].tokens) // 8) * 8
            count = run.batch_size * run.seq_len // length
            yield _pad(examples[:count], length)
            examples = examples[count:]


def _pad(examples: Sequence[Example], length: int) -> dict[str, np.ndarray]:
    def stack(values: Sequence[np.ndarray], fill: int) -> np.ndarray:
        if values[0].ndim == 0:
            return np.array(values)
        return np.stack([np.pad(v, (0, length - len(v)), constant_values=fill) for v in values])

    return {
        "tokens": stack([e.tokens for e in examples], 0),
        "real": stack([np.ones_like(e.tokens) for e in examples], 0),
        "sentence_ids": stack([e.sentence_ids for e in examples], 0),
        **{n: stack([e.labels[n] for e in examples], UNSCORED) for n in examples[0].labels},
    }


def _time(
    model: Any,
    loss: Callable[[Tensors], Any],
    batches: Sequence[dict[str, np.ndarray]],
    warm_up: int = _WARM_UP,
    microbatches: int = 1,
) -> Result:
    """The batches are on the device beforehand, so the peer pays nothing for its input."""
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    tokens = [int(b["real"].sum()) if "real" in b else b["tokens"].size for b in batches]
    placed = [
        {
            k: torch.tensor(np.where(v == UNSCORED, -100, v), device=DEVICE).long()
            for k, v in b.items()
        }
        for b in batches
    ]
    marks = [_now()]
    for batch in placed:
        for part in zip(*(x.chunk(microbatches) for x in batch.values()), strict=True):
            with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
                value = loss(dict(zip(batch, part, strict=True)))
            value.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        marks.append(_now())
    assert value.isfinite()
    pairs = list(zip(marks, marks[1:], strict=False))[warm_up:]
    if DEVICE == "cpu":
        return throughput(tokens[warm_up:], [end - start for start, end in pairs])
    torch.cuda.synchronize()
    result = throughput(tokens[warm_up:], [start.elapsed_time(end) / 1e3 for start, end in pairs])
    return result | {"peak_gb": torch.cuda.max_memory_allocated() / 1e9}


def _now() -> Any:
    """On a GPU, a mark in its queue, so that timing does not make the host wait."""
    if DEVICE == "cpu":
        return time.perf_counter()
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event
