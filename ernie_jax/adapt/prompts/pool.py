"""The examples on which a prompt is pre-trained: labelled by a model, and split into tasks."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from ernie_jax.adapt.kinds.kind import Example, Prediction
from ernie_jax.adapt.labelled import LabelledData, draw_shots, hold_out
from ernie_jax.errors import UserError
from ernie_jax.io import files
from ernie_jax.io.text import HAN

CLUSTERINGS = ("kmeans", "lda", "random", "label")
_MAX_TERMS = 20_000


def confident(
    examples: Sequence[Example],
    predictions: Sequence[Prediction],
    thresholds: Mapping[str, float],
    seed: int,
) -> list[Example]:
    """Returns the examples above their label's threshold, with the labels balanced."""
    kept = [
        example._replace(label=p["label"])
        for example, p in zip(examples, predictions, strict=True)
        if p["score"] > thresholds[p["label"]]
    ]
    counts = Counter(example.label for example in kept)
    for label in thresholds.keys() - counts.keys():
        raise UserError(
            f"No text got the label {label!r} with a confidence above {thresholds[label]:g}. "
            "Lower its --threshold, or give more text."
        )
    return draw_shots(kept, min(counts.values()), seed)


def cluster(
    examples: Sequence[Example],
    method: str,
    count: int,
    seed: int,
    embed: Callable[[list[str]], np.ndarray],
) -> np.ndarray:
    """Returns a cluster index for each example."""
    from sklearn import cluster, decomposition, feature_extraction, preprocessing

    texts, seed = [" ".join(example.texts) for example in examples], seed % 2**32
    if method == "label":
        return np.unique([example.label for example in examples], return_inverse=True)[1]
    if method == "random":
        return np.random.default_rng(seed).permutation(len(texts)) % count
    if method == "kmeans":
        vectors = preprocessing.normalize(embed(texts))
        return np.asarray(cluster.KMeans(count, random_state=seed).fit_predict(vectors))
    counter = feature_extraction.text.CountVectorizer(
        token_pattern=f"[{HAN}]|[^\\W{HAN}]{{2,}}", stop_words="english", max_features=_MAX_TERMS
    )
    topics = decomposition.LatentDirichletAllocation(count, random_state=seed)
    try:
        return np.asarray(topics.fit_transform(counter.fit_transform(texts)).argmax(1))
    except ValueError as error:
        raise UserError(f"LDA cannot split this pool: {error}.") from None


def assign_tasks(examples: Sequence[Example], clusters: np.ndarray, min_size: int) -> list[Example]:
    """Makes each cluster a task, and drops the clusters that are too small to fill a step."""
    large = np.flatnonzero(np.bincount(clusters) >= min_size).tolist()
    pairs = zip(examples, clusters.tolist(), strict=True)
    return [example._replace(task=large.index(n)) for example, n in pairs if n in large]


def write(task: LabelledData, path: Path, by_model: bool) -> None:
    provenance = {"labelled_by": "model"} if by_model else {}
    rows = (
        dict(zip(task.fields.texts, e.texts, strict=True))
        | {"label": e.label, "task": e.task, **provenance}
        for e in task.train
    )
    files.write_text(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


def split(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Returns a training and a held-out set that have no text in common."""
    held_out = set(hold_out([example.texts for example in examples]))
    train = [example for example in examples if example.texts not in held_out]
    return train, [example for example in examples if example.texts in held_out]
