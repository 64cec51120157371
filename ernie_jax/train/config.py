"""A run's settings. Nothing here imports JAX, so light commands can read them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from ernie_jax.data.objective import Objective
from ernie_jax.data.schema import MIN_SEQ_LEN
from ernie_jax.errors import require, require_among, require_at_least
from ernie_jax.io.extras import require_extra
from ernie_jax.model.config import EncoderConfig
from ernie_jax.train.stages import STRATEGIES

MAX_SEQ_LEN = 32768
_DEFAULT_STEPS = range(100, 1_000_001)


@dataclass(frozen=True)
class Schedule:
    strategy: str = "continual"
    # In the order of introduction; a mapping gives shares of the steps. None is the default recipe.
    tasks: Sequence[str] | Mapping[str, float] | None = None
    # In the default recipe, no task passes over its data more than this many times as often
    # as the run passes over the text.
    repeat_cap: float = 4.0
    # A stage ends early after this many evaluations in a row that have not lowered the held-out
    # loss of its new objectives by the fraction `least_gain`.
    patience: int | None = None
    least_gain: float = 0.001

    def __post_init__(self) -> None:
        require_among("Schedule.strategy", self.strategy, STRATEGIES)
        require(0 < self.repeat_cap < 1e9, "Schedule.repeat_cap must be above 0.")
        require_at_least(1, {"Schedule.patience": self.patience})
        require(0 <= self.least_gain < 1, "Schedule.least_gain is from 0 to below 1.")
        tasks = self.tasks
        if tasks is not None:
            require(len(tasks) > 0, "Schedule.tasks is empty.")
            require(len(set(tasks)) == len(tasks), "Schedule.tasks names a task twice.")
        if isinstance(tasks, Mapping):
            require(min(tasks.values()) > 0, "Every share in Schedule.tasks must be above 0.")


@dataclass(frozen=True)
class Optimizer:
    """The optimizer and its learning-rate schedule. Norms and biases have no weight decay."""

    learning_rate: float = 3e-4
    # "linear" warms up once and falls to zero at the end of the run. "paper" warms up again
    # at each stage and falls with the inverse square root.
    decay: str = "linear"
    warmup_steps: int | None = None  # None is 6% of the run, and at most 10,000.
    # With "linear", the rate stays at its peak until only this share of the run is left.
    decay_share: float = 1.0
    beta1: float = 0.9
    beta2: float = 0.98
    epsilon: float = 1e-6
    weight_decay: float = 0.01
    clip_norm: float = 1.0
    # "adamw", or "muon" for the layers' matrices with AdamW for the rest.
    name: str = "adamw"
    momentum: float = 0.95  # Used only by Muon.
    # Scales the learning rate of the matrices above the encoder. Under Adam, a rate that suits
    # Muon moves a head's outputs further in one step than the head can learn in many.
    head_rate: float = 1.0

    def __post_init__(self) -> None:
        require_among("Optimizer.name", self.name, ("adamw", "muon"))
        require_among("Optimizer.decay", self.decay, ("linear", "paper"))
        require(self.learning_rate >= 0, "LEARNING_RATE cannot be negative.")
        require(0 <= self.beta1 < 1 and 0 <= self.beta2 < 1, "Optimizer's betas are in [0, 1).")
        require(0 <= self.momentum < 1, "Optimizer.momentum is from 0 to below 1.")
        require(0 < self.decay_share <= 1, "Optimizer.decay_share is above 0, and at most 1.")
        require(self.head_rate > 0, "Optimizer.head_rate must be above 0.")
        require(self.clip_norm > 0, "Optimizer.clip_norm must be above 0.")
        require_at_least(0, {"Optimizer.warmup_steps": self.warmup_steps})


@dataclass(frozen=True)
class Layout:
    """How a step is spread over devices and time. It changes results only by rounding."""

    # The mesh. One axis may be -1, which takes the remaining devices. With "slices", each
    # TPU slice or GPU node is one replica.
    data: int | str = -1
    fsdp: int = 1
    tensor: int = 1
    microbatches: int | None = None  # None is 1, or on a CPU enough to fit in its cache.
    remat: bool = False
    dtype: str | None = None  # None is bfloat16 where the hardware has it.
    attention: str | None = None  # None is the fastest kernel that supports the input.

    def __post_init__(self) -> None:
        require(
            isinstance(self.data, int) or self.data == "slices",
            "Layout.data is a number, -1 or 'slices'.",
        )
        require_at_least(1, {"Layout.microbatches": self.microbatches})
        require_among("Layout.dtype", self.dtype, (None, "float32", "bfloat16"))


@dataclass(frozen=True)
class Run:
    encoder: EncoderConfig = EncoderConfig()
    schedule: Schedule = Schedule()
    optimizer: Optimizer = Optimizer()
    layout: Layout = Layout()
    objectives: Sequence[Objective] = ()  # These add to or replace the built-in ones.
    recipe: str = "default"  # With "paper", training from scratch keeps this file's defaults.
    compare_parts: bool = True  # If False, sentence-level heads read only the pooler.
    # The budget: at most one of these three.
    steps: int | None = None
    tokens: float | None = None
    passes: float | None = None
    default_passes: float = 10
    batch_size: int = 128
    seq_len: int = 512
    # A last stage of longer rows, with its share of the steps. By default it has as many rows as
    # hold an ordinary batch's tokens.
    long_seq_len: int | None = None
    long_share: float = 0.1
    long_batch_size: int | None = None
    seed: int = 0
    checkpoint_every: int = 1000
    checkpoints_kept: int = 3
    eval_every: int = 1000
    eval_batches: int = 8
    use_seqio: bool = True
    profile_steps: Sequence[int] = ()  # The first and the last step to trace.
    trackers: Sequence[str] = ()  # "wandb", "mlflow" or both. A resumed run may change this.

    def __post_init__(self) -> None:
        budgets = [b for b in (self.steps, self.tokens, self.passes) if b is not None]
        names = "TRAIN_STEPS, TRAIN_TOKENS and TRAIN_PASSES"
        require(len(budgets) <= 1, f"Give only one of {names}; set the others to None.")
        require(all(0 < b < 1e18 for b in budgets), f"{names} must be above 0.")
        require(
            MIN_SEQ_LEN <= self.seq_len <= MAX_SEQ_LEN,
            f"SEQ_LEN must be from {MIN_SEQ_LEN} to {MAX_SEQ_LEN}; got {self.seq_len}.",
        )
        require(
            self.long_seq_len is None or self.seq_len < self.long_seq_len <= MAX_SEQ_LEN,
            f"LONG_SEQ_LEN must be above SEQ_LEN ({self.seq_len}), and at most {MAX_SEQ_LEN}.",
        )
        require(0 < self.long_share < 1, "Run.long_share must be between 0 and 1.")
        require_among("Run.recipe", self.recipe, ("default", "paper"))
        require_at_least(
            1,
            {
                "BATCH_SIZE": self.batch_size,
                "Run.long_batch_size": self.long_batch_size,
                "CHECKPOINT_EVERY": self.checkpoint_every,
                "EVAL_EVERY": self.eval_every,
                "Run.checkpoints_kept": self.checkpoints_kept,
            },
        )
        require_at_least(0, {"Run.eval_batches": self.eval_batches})
        require(
            bool(self.eval_batches or not self.schedule.patience),
            "Schedule.patience needs held-out scores, and Run.eval_batches = 0 turns them off.",
        )
        traced = self.profile_steps
        require(
            not traced or (len(traced) == 2 and 1 <= traced[0] <= traced[1]),
            "PROFILE_STEPS is a first and a last step, such as (10, 12).",
        )
        require(not isinstance(self.trackers, str), "Run.trackers is a list, such as ['wandb'].")
        for tracker in self.trackers:
            require_among("Each of Run.trackers", tracker, ("wandb", "mlflow"))
            require_extra(tracker, "Run.trackers")

    @property
    def has_budget(self) -> bool:
        return bool(self.steps or self.tokens or self.passes)

    def planned_steps(self, text_tokens: float) -> int:
        batch = self.batch_size * self.seq_len
        if self.steps:
            return self.steps
        if self.tokens:
            return math.ceil(self.tokens / batch)
        steps = math.ceil((self.passes or self.default_passes) * (text_tokens / batch))
        return steps if self.passes else min(max(steps, _DEFAULT_STEPS[0]), _DEFAULT_STEPS[-1])

    def long_stage(self) -> "Run | None":
        """Returns the settings for the last stage of longer rows, or None if there is none."""
        if not self.long_seq_len:
            return None
        rows = self.long_batch_size or max(1, self.batch_size * self.seq_len // self.long_seq_len)
        layout = self.layout
        if layout.microbatches:
            layout = replace(layout, microbatches=math.gcd(layout.microbatches, rows))
        shape: dict[str, Any] = {"batch_size": rows, "seq_len": self.long_seq_len}
        return replace(self, long_seq_len=None, long_batch_size=rows, layout=layout, **shape)

    def definition(self) -> dict[str, Any]:
        """Returns the settings that decide the result of any kind of training."""
        return {
            "batch_size": self.batch_size,
            "seq_len": self.seq_len,
            "seed": self.seed,
            "encoder": asdict(self.encoder),
            "optimizer": asdict(self.optimizer),
        }
