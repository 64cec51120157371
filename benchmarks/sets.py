"""The labelled sets that the benchmarks use. Each is a folder with a train and a dev file.

python -m benchmarks.sets DATA OUT    # Writes the ranking set, which is made from SQuAD.
"""

import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from ernie_jax.io import files, lines


class Set(NamedTuple):
    folder: str
    metric: str
    label_field: str | None = None

    def files(self, data: Path) -> tuple[Path, Path]:
        train, dev = (next((data / self.folder).glob(f"{split}.*")) for split in ("train", "dev"))
        return train, dev


SETS = {
    "trec": Set("trec", "accuracy"),
    "sst2": Set("sst2", "accuracy"),
    "agnews": Set("agnews", "accuracy"),
    "sick": Set("sick", "accuracy"),
    "sick-relatedness": Set("sick", "pearson", "score"),
    "wnut17": Set("wnut17", "f1"),
    "squad": Set("squad", "f1"),
    "squad-sentences": Set("squad-sentences", "mrr"),
    "ocnli": Set("ocnli", "accuracy"),
    "uner_zh": Set("uner_zh", "f1"),
}


def write_sentence_ranking(data: Path, out: Path, questions: int = 2500) -> None:
    """From SQuAD: which of its paragraph's sentences holds a question's answer."""
    for split, path in zip(("train", "dev"), SETS["squad"].files(data), strict=True):
        records = [json.loads(line) for line in lines.read_lines(path, "utf-8")]
        rows = [
            {"query": record["question"], "passage": sentence, "label": int(answer in sentence)}
            for record in records[:: max(1, len(records) // questions)]
            for answer in [record["answers"][0]["text"]]
            for sentence in re.split(r"(?<=[a-z]\.) ", record["context"])
        ]
        write_rows(out / "squad-sentences" / f"{split}.jsonl", rows)


def write_rows(path: Path, rows: Iterable[Any]) -> Path:
    files.write_text(path, "".join(json.dumps(row) + "\n" for row in rows))
    return path


if __name__ == "__main__":
    write_sentence_ranking(Path(sys.argv[1]), Path(sys.argv[2]))
