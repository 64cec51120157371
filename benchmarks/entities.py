"""The built-in entity rules' precision and recall on wnut17 and uner_zh.

python -m benchmarks.entities DATA_FOLDER [--split train|dev|test] [--out FILE]

The folder holds wnut17/SPLIT.jsonl.xz and uner_zh/SPLIT.jsonl.xz, with `tokens` and IOB2 `tags`.
"""

import argparse
from collections.abc import Collection
from pathlib import Path

import numpy as np

from benchmarks.harness import Report, Result
from ernie_jax.corpus.annotate import annotator
from ernie_jax.corpus.annotate.entities import EntityFinder
from ernie_jax.io.tables.columns import Column
from ernie_jax.io.tables.formats import read_rows

SPACES = {"wnut17": " ", "uner_zh": ""}
Span = tuple[int, int]


def labelled(path: Path, space: str) -> tuple[list[str], set[Span]]:
    """The sentences, and the entities' characters in the text that they make."""
    spans: list[Span] = []
    sentences, done = [], 0
    for _, (tokens, tags) in read_rows(path, [Column(("tokens",)), Column(("tags",))]):
        at = done
        for token, tag in zip(tokens, tags, strict=True):
            if tag != "O":
                spans.append((spans.pop()[0] if tag.startswith("I") else at, at + len(token)))
            at += len(token) + len(space)
        sentences.append(space.join(tokens) + "\n")
        done += len(sentences[-1])
    return sentences, set(spans)


def predicted(sentences: list[str]) -> set[Span]:
    text, starts = annotator.join(sentences)
    words, (inside, continues) = EntityFinder().find(text, starts, np.zeros(1, np.int64), ())
    first, last = inside & ~continues, inside & ~np.append(continues[1:], False)
    return set(zip(words.starts[first].tolist(), words.ends[last].tolist(), strict=True))


def scores(found: Collection[object], true: Collection[object]) -> Result:
    right = len(set(found) & set(true))
    f1 = 2 * right / (len(found) + len(true))
    return {"precision": right / len(found), "recall": right / len(true), "f1": f1}


def characters(spans: set[Span]) -> set[int]:
    return {at for start, end in spans for at in range(start, end)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--split", default="test", choices=["train", "dev", "test"])
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    report = Report(options.out)
    for name, space in SPACES.items():
        sentences, true = labelled(options.folder / name / f"{options.split}.jsonl.xz", space)
        found = predicted(sentences)
        report(f"{name}, exact spans", scores(found, true) | {"entities": len(true)})
        report(f"{name}, characters", scores(characters(found), characters(true)))


if __name__ == "__main__":
    main()
