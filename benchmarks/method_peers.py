"""The PyTorch side of the methods' benchmark: transformers, padded batches, fused AdamW."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import transformers
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.few_shot import SETS
from benchmarks.harness import Result, throughput
from benchmarks.method_job import BEAMS, EXAMPLES, PROMPT, TASKS, WARMING, WRITTEN, Job, timed
from ernie_jax.hub.export import transformers_config
from ernie_jax.model.config import EncoderConfig
from ernie_jax.workflows.opening import open_model

_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_NAMES = list(SETS["sst5"].names.values())
Step = Callable[[], tuple[torch.Tensor, int]]  # The loss of a new batch, and its real tokens.


def _build(cls: Any, encoder: EncoderConfig, format: str, **more: Any) -> Any:
    config = transformers.AutoConfig.for_model(**transformers_config(encoder, format), **more)
    return cls(config).to(_DEVICE)


def _padded(rows: Sequence[Sequence[int]], side: str = "right") -> tuple[Any, Any]:
    ids, real = (
        torch.nn.utils.rnn.pad_sequence([make(row) for row in rows], True, padding_side=side)
        for make in (torch.tensor, lambda row: torch.ones(len(row), dtype=torch.long))
    )
    return ids.to(_DEVICE), real.to(_DEVICE)


def _batches(job: Job, model: Any, size: int, ending: Sequence[int]) -> Iterator[tuple[Any, ...]]:
    examples, rng = job.examples("sst5").train, np.random.default_rng(0)
    first = model.vocabulary.special["cls"]
    rows = [[first, *model.vocabulary.encode(e.texts[0]), *ending] for e in examples]
    while True:
        chosen = rng.choice(len(rows), size)
        labels = torch.tensor([int(examples[n].label) for n in chosen], device=_DEVICE)
        yield *_padded([rows[n] for n in chosen]), labels


def _rtd(job: Job, model: Any) -> tuple[list[Any], Step]:
    """Its rows are full, and the generator's head reads only the masked positions."""
    judge = _build(transformers.ElectraForPreTraining, model.encoder, "electra")
    writer = _build(transformers.ElectraForMaskedLM, model.encoder.generator, "electra")
    writer.electra.embeddings = judge.electra.embeddings
    writer.generator_lm_head.weight = judge.electra.embeddings.word_embeddings.weight

    def step() -> tuple[torch.Tensor, int]:
        ids = torch.randint(model.encoder.vocab_size, (job.batch, job.length), device=_DEVICE)
        hidden = torch.rand(ids.shape, device=_DEVICE) < 0.15
        states = writer.electra(ids.masked_fill(hidden, 4)).last_hidden_state[hidden]
        logits = writer.generator_lm_head(writer.generator_predictions(states))
        filled = ids.masked_scatter(hidden, torch.multinomial(logits.detach().softmax(-1), 1))
        loss = functional.cross_entropy(logits, ids[hidden])
        return loss + 50 * judge(filled, labels=filled != ids).loss, ids.numel()

    return list(torch.nn.ModuleList([judge, writer]).parameters()), step


def _dpt(job: Job, model: Any) -> tuple[list[Any], Step]:
    judge = _build(transformers.ElectraForPreTraining, model.encoder, "electra")
    encode = model.vocabulary.encode
    end, names = model.vocabulary.special["sep"], [encode(f"{name},") for name in _NAMES]
    batches = _batches(job, model, job.batch, [end, *encode("label: _"), *sum(names, []), end])
    back = torch.tensor([1 + sum(map(len, names[n:])) for n in range(len(names))], device=_DEVICE)

    def step() -> tuple[torch.Tensor, int]:
        ids, real, labels = next(batches)
        logits = judge(ids, real).logits.gather(1, real.sum(1, keepdim=True) - back)
        wanted = functional.one_hot(labels, len(names)).float()
        return functional.binary_cross_entropy_with_logits(-logits, wanted), int(real.sum())

    return list(judge.parameters()), step


def _prompt(job: Job, model: Any, meta: bool = False) -> tuple[list[Any], Step]:
    """The head scores only the label words, and the tasks of a meta-step share one batch."""
    frozen = (
        _build(transformers.BertForMaskedLM, model.encoder, "bert").eval().requires_grad_(False)
    )
    table, special = frozen.get_input_embeddings(), model.vocabulary.special
    words = table.weight[[model.vocabulary.encode(name)[0] for name in _NAMES]]
    prompt = table.weight[:PROMPT].clone().requires_grad_()
    batches = _batches(
        job, model, TASKS * EXAMPLES if meta else job.batch, [special["mask"], special["sep"]]
    )

    def loss_of(prompts: torch.Tensor) -> tuple[torch.Tensor, int]:
        ids, real, labels = next(batches)
        x, real = table(ids), functional.pad(real, (PROMPT, 0), value=1)
        x = torch.cat([x[:, :1], prompts.repeat_interleave(len(x) // len(prompts), 0), x[:, 1:]], 1)
        states = frozen.bert(inputs_embeds=x, attention_mask=real).last_hidden_state
        read = frozen.cls.predictions.transform(states[range(len(x)), real.sum(1) - 2])
        return functional.cross_entropy(read @ words.T, labels), int(real.sum())

    def meta_step() -> tuple[torch.Tensor, int]:
        prompts = prompt.repeat(TASKS, 1, 1)
        with sdpa_kernel(SDPBackend.MATH):  # The others have no second derivative.
            inner, support = loss_of(prompts)
        (gradient,) = torch.autograd.grad(TASKS * inner, prompts, create_graph=True)
        outer, query = loss_of(prompts - 0.08 * gradient)
        return outer, support + query

    return [prompt], meta_step if meta else lambda: loss_of(prompt[None])


def train(name: str, job: Job) -> Result:
    model = open_model(job.model)
    make = {"rtd": _rtd, "dpt": _dpt, "prompt": _prompt}.get(name)
    weights, step = make(job, model) if make else _prompt(job, model, meta=True)
    optimizer = torch.optim.AdamW(weights, 1e-4, fused=True)
    tokens = []
    times = [time.perf_counter()]
    for _ in range(job.steps):
        with torch.autocast(_DEVICE, torch.bfloat16, enabled=_DEVICE == "cuda"):
            loss, count = step()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        tokens.append(count)
        times.append(time.perf_counter())
    return throughput(tokens[WARMING:], np.diff(times)[WARMING:].tolist())


def generate(name: str, job: Job, batch: int) -> Result:
    """GPT-2 of the same layers, width and vocabulary, with its cache, on batches of like length."""
    model = open_model(job.model)
    shape, texts = model.encoder, sorted(job.distinct_sources(), key=len)
    config = transformers.GPT2Config(
        vocab_size=shape.vocab_size,
        n_embd=shape.width,
        n_layer=shape.layers,
        n_head=shape.heads,
        n_inner=shape.feed_forward,
        activation_function=shape.activation,
        bos_token_id=None,
        eos_token_id=None,
    )
    network: Any = transformers.GPT2LMHeadModel(config)
    network = network.to(_DEVICE, torch.bfloat16 if _DEVICE == "cuda" else torch.float32).eval()
    how = {
        "max_new_tokens": WRITTEN,
        "num_beams": BEAMS if "beam" in name else 1,
        "pad_token_id": 0,
    }

    def run() -> None:
        for at in range(0, len(texts), batch):
            encoded = model.vocabulary.tokenizer.encode_batch_fast(texts[at : at + batch])
            ids, real = _padded([one.ids for one in encoded], "left")
            network.generate(ids, attention_mask=real, **how).tolist()

    return timed(run, texts)
