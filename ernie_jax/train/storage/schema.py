"""The schemas of `run.json` and `decisions.json`."""

from pathlib import Path
from typing import Annotated, Any, NotRequired, TypedDict

from msgspec import Meta

from ernie_jax.data.schema import MIN_SEQ_LEN, Head
from ernie_jax.io import stored
from ernie_jax.io.stored import Count, Name, Number
from ernie_jax.model.config import EncoderConfig
from ernie_jax.train.storage.migrations import upgraded

_Steps = Annotated[int, Meta(ge=1, le=2**62)]
_Size = Annotated[int, Meta(ge=1, le=2**24)]
_Few = Annotated[int, Meta(ge=1, le=2**12)]
_FewOrNone = Annotated[int, Meta(ge=0, le=2**12)]
_Length = Annotated[int, Meta(ge=MIN_SEQ_LEN, le=2**20)]
_Share = Annotated[float, Meta(gt=0, le=1)]
_NOT_EMPTY = Meta(min_length=1)

_Encoder: Any = stored.fields_of(
    EncoderConfig,
    feed_forward_ratio=Annotated[float, Meta(gt=0, le=1024)],
    sentence_types=_FewOrNone,
    embedding_width=_Size | None,
    layers=_Few,
    heads=_Few,
    task_types=_Few,
    width=_Size,
    positions=_Size,
    vocab_size=_Size,
)
_Head: Any = stored.fields_of(Head, classes=_Size, share=_Share, parts=_FewOrNone)


class Tuning(TypedDict):
    """The task of a tuned model or a soft prompt. Its method gives the schema of the `settings`."""

    kind: Name
    method: Name
    settings: dict[Name, Any]
    outputs: Annotated[list[str], _NOT_EMPTY]
    texts: Annotated[list[str], Meta(min_length=1, max_length=2)]
    data: Name
    first_epoch: Count
    left_out: NotRequired[Count | None]
    length: NotRequired[_Length]


class _Optimizer(TypedDict):
    """The fields of `Optimizer`, repeated since `train.config` is slow to import."""

    name: Name
    learning_rate: Number
    decay: Name
    warmup_steps: Count | None
    decay_share: _Share
    beta1: Number
    beta2: Number
    epsilon: Number
    weight_decay: Number
    clip_norm: Annotated[float, Meta(gt=0)]
    momentum: Number
    head_rate: Number


class _Init(TypedDict):
    weights: Name
    format: Name
    earlier_steps: dict[Name, Count]


class _Request(TypedDict):
    given: list[Name]
    minutes: Number | None
    strategy: Name
    repeat_cap: Number


class _Version1(TypedDict):
    """As much of a version 1 manifest as its migration reads."""

    encoder: dict[str, Any]
    optimizer: dict[str, Any]
    objectives: dict[Name, dict[Name, Any]]
    heads: dict[Name, dict[str, Any]]


class _AnyRun(TypedDict):
    steps: _Steps
    batch_size: _Steps
    seq_len: _Length
    seed: int
    encoder: _Encoder
    optimizer: _Optimizer
    tasks: Annotated[list[Name], _NOT_EMPTY]
    stages: Annotated[list[Annotated[dict[Name, _Steps], _NOT_EMPTY]], _NOT_EMPTY]
    objectives: dict[Name, dict[Name, Any]]  # A user's own may hold any JSON.
    heads: Annotated[dict[Name, _Head], _NOT_EMPTY]
    init: _Init | None


class _Pretrained(_AnyRun):
    corpus: list[tuple[Name, Number]]
    compare_parts: bool
    long_rows: tuple[_Length, _Share, _Size] | None
    patience: tuple[_Steps, Number, _Steps, Count] | None
    request: _Request | None


class _Tuned(_AnyRun):
    tuning: Tuning


class Decisions(TypedDict):
    stage_ends: list[_Steps]


def checked(manifest: dict[str, Any], path: Path) -> dict[str, Any]:
    """Upgrades and validates a `run.json`. An invalid one is refused by file and field."""
    if manifest["version"] == 1:
        stored.convert(manifest, _Version1, path)
    manifest = upgraded(manifest)
    stored.convert(manifest, _Tuned if "tuning" in manifest else _Pretrained, path)
    with stored.errors_from(path):
        encoder = EncoderConfig(**manifest["encoder"])
    tasks, stages = manifest["tasks"], manifest["stages"]
    if len(tasks) > encoder.task_types:
        raise stored.invalid_file(path, "More tasks than the encoder has task types - at `$.tasks`")
    if not set().union(*stages) <= set(tasks):
        raise stored.invalid_file(path, "A task that is not among the run's - at `$.stages`")
    if sum(sum(stage.values()) for stage in stages) != manifest["steps"]:
        raise stored.invalid_file(path, "Not the sum of the stages' steps - at `$.steps`")
    return manifest
