"""The defaults of a pre-training run: chosen when it begins, and read back when it resumes."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from ernie_jax.corpus.store.blend import tokens_per_pass
from ernie_jax.errors import UserError
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.pretrained import Pretrained
from ernie_jax.settings.arguments import PretrainArguments
from ernie_jax.settings.gin_config import Defaults, values_of
from ernie_jax.tasks.catalog import BUILT_IN
from ernie_jax.tasks.word_aware.knowledge_masking import KnowledgeMasking, TokenMasking
from ernie_jax.tasks.word_aware.replaced_token import ReplacedToken
from ernie_jax.train import recipe
from ernie_jax.train.config import Optimizer, Run
from ernie_jax.train.storage.run_folder import RunFolder

BUDGETS = "TRAIN_STEPS", "TRAIN_TOKENS", "TRAIN_PASSES"
ANY_HEADS = {"EncoderConfig.heads": 1}  # Until the width is known.
# Without a budget, a CPU gets a run that a laptop finishes within a few hours.
_CPU_FLOPS = 1.5e15
_MASKED_SHARE = 0.3
_FEWEST_STEPS = 100
# A third of the rate from scratch, which also falls with the width.
_RATE_AT_BASE, _BASE_WIDTH = 1e-4, 768


def for_hardware(arguments: PretrainArguments, on_cpu: bool) -> Defaults:
    """Returns the defaults for the hardware, and for the model that the run starts from, if any."""
    start = for_model(arguments.init, bool(arguments.added_tasks)) if arguments.init else []
    return [*["runs/cpu.gin"] * on_cpu, *start]


def for_model(model: Pretrained, extending: bool = False) -> Defaults:
    """Returns the defaults for continuing from a trained model: its shape and a low rate."""
    encoder = model.encoder
    values = values_of(EncoderConfig, asdict(encoder))
    values["LEARNING_RATE"] = float(f"{_RATE_AT_BASE * _BASE_WIDTH / encoder.width:.2g}")
    if encoder.positions < Run.seq_len:
        values["SEQ_LEN"] = encoder.positions
    if model.detecting_head and not model.masking_head:
        values["Schedule.tasks"] = [model.detecting_head]
    if extending:
        if not model.run or model.tuning:
            raise UserError(f"--add-task extends a pre-training run, and {model.name} is not one.")
        earlier = RunFolder(model.run).manifest
        values |= {"BATCH_SIZE": earlier["batch_size"], "SEQ_LEN": earlier["seq_len"]}
        values["Optimizer.name"] = earlier["optimizer"]["name"]
    # An objective's settings may shape its head. Masking's do not, and would change a score.
    for cls in BUILT_IN:
        if extending or cls.level != "vocabulary":
            chosen = model.objectives.get(cls.name, {})
            values |= values_of(cls, chosen)
    return ["runs/adapt.gin", values]


def for_size(
    arguments: PretrainArguments, base: Defaults, on_cpu: bool, flops: float | None
) -> dict[str, Any]:
    """Chooses the largest encoder that is worth its cost, unless the user has given a shape.

    `flops` is the arithmetic that there is time for, if time is the budget.
    """
    run = arguments.load([*base, ANY_HEADS]).run
    text, batch = tokens_per_pass(arguments.blend), run.batch_size * run.seq_len
    vocab_size = len(next(iter(arguments.blend)).vocabulary.pieces)
    own = {name.removeprefix("EncoderConfig.") for name in arguments.given}
    block = run.encoder.block if "block" in own else _usual_block(run)

    def shape_of(layers: int, width: int) -> dict[str, Any]:
        shape = recipe.shape(block, layers, run.encoder.width if "width" in own else width)
        return {name: value for name, value in shape.items() if name not in own}

    def encoder_of(shape: Mapping[str, Any]) -> EncoderConfig:
        encoder = replace(run.encoder, **{**shape, "heads": 1})
        return replace(
            encoder, vocab_size=min(vocab_size, recipe.candidates(encoder.width) or vocab_size)
        )

    def tokens_for(encoder: EncoderConfig) -> float:
        cost = encoder.training_flops(1, run.seq_len, 1) + encoder.output_flops(_MASKED_SHARE)
        if flops:
            return min(flops / cost, run.default_passes * text)
        tokens = run.planned_steps(text) * batch
        return min(tokens, _CPU_FLOPS / cost) if on_cpu and not run.has_budget else tokens

    def is_worthwhile(shape: Mapping[str, Any]) -> bool:
        return recipe.is_worthwhile(encoder_of(shape), tokens_for(encoder_of(shape)))

    shapes = [shape_of(*size) for size in recipe.SIZES[block]]
    shape = next(filter(is_worthwhile, reversed(shapes)), shapes[0])
    values, steps = values_of(EncoderConfig, shape), int(tokens_for(encoder_of(shape)) / batch)
    if flops or (not run.has_budget and steps < run.planned_steps(text)):
        values["TRAIN_STEPS"] = max(_FEWEST_STEPS, steps)
    return values


def for_training(arguments: PretrainArguments, base: Defaults) -> Defaults:
    """Returns the recipe's settings, for the size and budget that `base` and the user give."""
    run = arguments.load(base).run
    encoder, text = run.encoder, tokens_per_pass(arguments.blend)
    if run.recipe == "paper":
        return [{"LEARNING_RATE": recipe.adamw_rate(encoder)}]
    steps, batch = run.planned_steps(text), run.batch_size * run.seq_len
    is_adamw = "Optimizer.name" in arguments.given and run.optimizer.name == "adamw"
    shape = {
        "init_scale": recipe.init_scale(encoder),
        "dropout": recipe.dropout(steps * batch / text),
        "primed": encoder.table_width == encoder.width,
    }
    if encoder.is_modern:
        shape |= recipe.rotary_bases(encoder.width, run.long_seq_len or run.seq_len)
        shape["attention_bias"] = True  # Under rotary positions, biases can aim a head.
    rate = recipe.adamw_rate(encoder) if is_adamw else recipe.muon_rate(encoder, batch, steps)
    values = values_of(EncoderConfig, shape)
    for cls in (KnowledgeMasking, TokenMasking):
        values |= values_of(cls, {"candidates": recipe.candidates(encoder.width)})
    return ["runs/recipe.gin", values | {"LEARNING_RATE": rate}]


def stored(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a resumed run's stored settings, apart from its budget and its schedule."""
    optimizer = dict(manifest["optimizer"])
    values = {
        "LEARNING_RATE": optimizer.pop("learning_rate"),
        **{name.upper(): manifest[name] for name in ("batch_size", "seq_len", "seed")},
        "Run.compare_parts": manifest["compare_parts"],
        **values_of(EncoderConfig, manifest["encoder"]),
        **values_of(Optimizer, optimizer),
    }
    for cls in BUILT_IN:
        values |= values_of(cls, manifest["objectives"].get(cls.name, {}))
    return values


def _usual_block(run: Run) -> str:
    """Chooses the modern block, unless only ERNIE's fits the recipe or can be exported."""
    detects = list(run.schedule.tasks or ()) == [ReplacedToken.name]
    return "ernie" if run.recipe == "paper" or detects else "modern"
