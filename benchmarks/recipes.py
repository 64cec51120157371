"""What each pre-training recipe is worth after fine-tuning. Both experiments resume.

python -m benchmarks.recipes CORPUS DATA --out FOLDER [--only table7 search] [--steps N]
"""

import argparse
import json
import shutil
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import ernie_jax
from benchmarks.lab import Scores, overall, tabulate, workers_for
from benchmarks.sets import SETS
from ernie_jax import files

_FOUR = ["knowledge_masking", "capitalization", "token_document", "sentence_reordering"]
_SEEDS = (0, 1, 2)
_EVERY_RUN = ["schedules/default.gin", "runs/without_tensorflow.gin"]
_FIXED = ("corpus", "data", "size", "steps", "rows", "length")  # For one folder of results.


@dataclass(frozen=True)
class Recipe:
    name: str
    bindings: dict[str, Any] = field(default_factory=dict)
    share: float = 1  # Of the steps.
    short_rows: float = 0  # The share of its steps that come first, in rows a quarter as long.

    def but(self, name: str, **bindings: Any) -> "Recipe":
        return replace(self, name=f"{self.name}, {name}", bindings=self.bindings | bindings)


_TOKEN_MASKING = {"Schedule.tasks": ["token_masking"]}
NONE = Recipe("no pre-training", _TOKEN_MASKING | {"LEARNING_RATE": 0.0}, 0)
BERT = Recipe("BERT", _TOKEN_MASKING)
TABLE7 = [
    Recipe(strategy, {"Schedule.strategy": strategy, "Schedule.tasks": _FOUR})
    for strategy in ("sequential", "multitask", "continual")
]
BASELINES = [BERT, *(BERT.but(f"rate {rate:g}", LEARNING_RATE=rate) for rate in (5e-4, 1e-3))]
_BRIEF_SCORING = {"Run.eval_batches": 2}  # Or seven tasks would spend a fifth of the time on it.
PLAIN_HALF = Recipe("plain", _BRIEF_SCORING, share=0.5)
PRIMED = Recipe(
    "primed",
    {
        "EncoderConfig.primed": True,
        "EncoderConfig.init_scale": 0.06,
        "Optimizer.name": "muon",
        "LEARNING_RATE": 4e-3,
        **_BRIEF_SCORING,
    },
    share=0.5,
)
LEVERS = [
    PRIMED,
    *(PRIMED.but(f"rate {rate:g}", LEARNING_RATE=rate) for rate in (2e-3, 8e-3)),
    PRIMED.but("AdamW", **{"Optimizer.name": "adamw"}),
    PRIMED.but("masking alone", **{"Schedule.tasks": _FOUR[:1]}),
    PRIMED.but("all tasks at once", **{"Schedule.strategy": "multitask"}),
    PRIMED.but("30% masked", **{"KnowledgeMasking.rate": 0.3}),
    PRIMED.but("the paper's decay", **{"Optimizer.decay": "paper"}),
    replace(PRIMED.but("short rows first"), short_rows=0.5),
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
    choose_on: Sequence[str]
    report_on: Sequence[str]

    def folder(self, recipe: Recipe, seed: int) -> Path:
        return self.out / f"{recipe.name} {seed}".replace(", ", "-").replace(" ", "_")

    def pretrain(self, recipe: Recipe, seed: int) -> dict[str, Any]:
        """Returns the seconds of training, and the held-out scores by step."""
        folder = self.folder(recipe, seed)
        if not (path := folder / "pretrained.json").exists():
            steps = max(1, round(self.steps * recipe.share))
            early = round(steps * recipe.short_rows)
            phases = (
                {"short": (early, 4), "run": (steps - early, 1)} if early else {"run": (steps, 1)}
            )
            lines: list[Any] = []
            init = None
            for name, (count, shorter) in phases.items():
                settings = {"TRAIN_STEPS": count, "SEED": seed, "EVAL_EVERY": -(-self.steps // 8)}
                settings |= {"BATCH_SIZE": self.rows * shorter, "SEQ_LEN": self.length // shorter}
                ernie_jax.pretrain(
                    self.corpus,
                    folder / name,
                    init=init,
                    gin_files=[f"models/{self.size}.gin", *_EVERY_RUN],
                    gin_bindings=settings | {"CHECKPOINT_EVERY": 2000} | recipe.bindings,
                    quiet=True,
                )
                init = folder / name
                lines += map(json.loads, (init / "metrics.jsonl").read_text().splitlines())
            scored = {line["step"]: line["eval"] for line in lines if "eval" in line}
            # A first step includes compiling.
            seconds = sum(line["seconds"] for line in lines if line["step"] > 1)
            files.write_json(path, {"seconds": seconds, "held_out": scored})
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
    sets = (*lab.choose_on, *lab.report_on)
    tabulate("After fine-tuning", measure(lab, pool, [NONE, BERT, *TABLE7], _SEEDS, sets))
    curves = {
        recipe.name: [list(lab.pretrain(recipe, seed)["held_out"].values()) for seed in _SEEDS]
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


def search(lab: Lab, pool: Any) -> None:
    """The winners on some sets are judged on others."""
    tried = measure(lab, pool, [*BASELINES, PLAIN_HALF, *LEVERS], _SEEDS[:1], lab.choose_on)
    tabulate("Choosing, with one pre-training seed", tried)
    baseline, ours = (
        max(side, key=lambda r: overall(tried[r.name])) for side in (BASELINES, LEVERS)
    )
    finalists = [NONE, baseline, PLAIN_HALF, ours]
    tabulate("Reporting", measure(lab, pool, finalists, _SEEDS, lab.report_on))
    times = {
        r.name: {"seconds": [lab.pretrain(r, s)["seconds"] for s in _SEEDS]} for r in finalists[1:]
    }
    tabulate("Training time, which compares only with one worker", times, with_mean=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("data", type=Path, help="A folder for each set, with train and dev files.")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="*", default=["table7", "search"])
    parser.add_argument("--size", default="tiny")
    for name, default in {"steps": 3000, "rows": 128, "length": 128, "tunings": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--choose-on", nargs="+", choices=SETS, default=["trec", "sick"])
    parser.add_argument("--report-on", nargs="+", choices=SETS, default=["sst2", "agnews"])
    parser.add_argument("--workers", type=int, default=1, help="Jobs at a time.")
    options = vars(parser.parse_args())
    only, workers = options.pop("only"), options.pop("workers")
    lab = Lab(**options)
    with workers_for(lab.out, {name: options[name] for name in _FIXED}, workers) as pool:
        for name in only:
            {"table7": table7, "search": search}[name](lab, pool)


if __name__ == "__main__":
    main()
