"""The paper's Table 7 with the paper's recipe: its schedules, after fine-tuning. It resumes.

python -m benchmarks.recipes CORPUS DATA --out FOLDER [--steps N]
"""

import argparse
import json
import shutil
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ernie_jax
from benchmarks.lab import Scores, tabulate, workers_for
from benchmarks.sets import SETS
from ernie_jax.io import files

_FOUR = ["knowledge_masking", "capitalization", "token_document", "sentence_reordering"]
_SEEDS = (0, 1, 2)
_EVERY_RUN = ["runs/paper.gin", "runs/without_tensorflow.gin"]
_FIXED = ("corpus", "data", "size", "steps", "rows", "length")  # For one folder of results.


@dataclass(frozen=True)
class Recipe:
    name: str
    bindings: dict[str, Any] = field(default_factory=dict)
    share: float = 1  # Of the steps.


_TOKEN_MASKING = {"Schedule.tasks": ["token_masking"]}
NONE = Recipe("no pre-training", _TOKEN_MASKING | {"LEARNING_RATE": 0.0}, 0)
BERT = Recipe("BERT", _TOKEN_MASKING)
TABLE7 = [
    Recipe(strategy, {"Schedule.strategy": strategy, "Schedule.tasks": _FOUR})
    for strategy in ("sequential", "multitask", "continual")
]


@dataclass(frozen=True)
class Lab:
    """A finished job leaves a small file of results, and is not run again."""

    corpus: str
    data: Path
    out: Path
    size: str
    steps: int
    rows: int
    length: int
    tunings: int
    sets: Sequence[str]

    def folder(self, recipe: Recipe, seed: int) -> Path:
        return self.out / f"{recipe.name} {seed}".replace(", ", "-").replace(" ", "_")

    def pretrain(self, recipe: Recipe, seed: int) -> dict[str, Any]:
        """Returns the held-out scores by step."""
        folder = self.folder(recipe, seed)
        if not (path := folder / "pretrained.json").exists():
            steps = max(1, round(self.steps * recipe.share))
            settings = {"TRAIN_STEPS": steps, "SEED": seed, "EVAL_EVERY": -(-self.steps // 8)}
            settings |= {"BATCH_SIZE": self.rows, "SEQ_LEN": self.length, "CHECKPOINT_EVERY": 2000}
            ernie_jax.pretrain(
                self.corpus,
                folder / "run",
                gin_files=[f"models/{self.size}.gin", *_EVERY_RUN],
                gin_bindings=settings | recipe.bindings,
                quiet=True,
            )
            lines = map(json.loads, (folder / "run" / "metrics.jsonl").read_text().splitlines())
            files.write_json(path, {line["step"]: line["eval"] for line in lines if "eval" in line})
        return dict(files.read_json(path))

    def finetune(self, recipe: Recipe, seed: int, name: str, tuning: int) -> float:
        folder, task = self.folder(recipe, seed), SETS[name]
        if not (path := folder / f"{name}-{tuning}.json").exists():
            out = path.with_suffix("")
            bindings = {"SEED": 100 * seed + tuning, "SEQ_LEN": self.length}
            scores = ernie_jax.finetune(
                folder / "run", *task.files(self.data), out, gin_bindings=bindings, quiet=True
            )
            files.write_json(path, scores)
            shutil.rmtree(out)
        return 100 * float(files.read_json(path)[task.metric])


def measure(
    lab: Lab, pool: Any, recipes: Sequence[Recipe], seeds: Sequence[int], sets: Sequence[str]
) -> dict[str, Scores]:
    runs = [(recipe, seed) for seed in seeds for recipe in recipes]
    trained = [pool.submit(lab.pretrain, *run) for run in runs]
    tuned = {}
    for (recipe, seed), future in zip(runs, trained, strict=True):
        future.result()
        for name in sets:
            jobs = [pool.submit(lab.finetune, recipe, seed, name, n) for n in range(lab.tunings)]
            tuned[recipe.name, name, seed] = jobs

    def mean(*key: Any) -> float:
        return statistics.mean(job.result() for job in tuned[key])

    return {r.name: {n: [mean(r.name, n, seed) for seed in seeds] for n in sets} for r in recipes}


def table7(lab: Lab, pool: Any) -> None:
    tabulate("After fine-tuning", measure(lab, pool, [NONE, BERT, *TABLE7], _SEEDS, lab.sets))
    curves = {
        recipe.name: [list(lab.pretrain(recipe, seed).values()) for seed in _SEEDS]
        for recipe in TABLE7
    }
    for title, summary in (
        ("Held-out accuracy at the end", lambda values: values[-1]),
        ("Forgetting: the best accuracy less the last", lambda values: max(values) - values[-1]),
    ):
        results = {
            name: {
                o: [summary([100 * s[o]["accuracy"] for s in run]) for run in runs] for o in _FOUR
            }
            for name, runs in curves.items()
        }
        tabulate(title, results, with_mean=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("data", type=Path, help="A folder for each set, with train and dev files.")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--size", default="tiny")
    for name, default in {"steps": 3000, "rows": 128, "length": 128, "tunings": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=["trec", "sick", "sst2"])
    parser.add_argument("--workers", type=int, default=1, help="Jobs at a time.")
    options = vars(parser.parse_args())
    workers = options.pop("workers")
    lab = Lab(**options)
    with workers_for(lab.out, {name: options[name] for name in _FIXED}, workers) as pool:
        table7(lab, pool)


if __name__ == "__main__":
    main()
