"""DPT beside plain fine-tuning, and MetaPT beside PPT and a random prompt. It resumes.

python -m benchmarks.few_shot DISCRIMINATOR MASKED_LM DATA --out FOLDER [--only dpt prompts]

A set's training file is cut in four by the hash of each text, so that no part shares a sentence
with another, even across SST-2 and SST-5: shots, dev shots, rows to choose settings on, the pool.
"""

import argparse
import json
import shutil
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import ernie_jax
from benchmarks.lab import kept, tabulate, workers_for
from benchmarks.sets import write_rows
from ernie_jax.adapt.config import MetaPrompt
from ernie_jax.adapt.kinds.kind import Example
from ernie_jax.adapt.labelled import LabelledData, draw_shots
from ernie_jax.corpus.hashing import key_of

_SEEDS, _CHOOSING_SEED = range(5), 100
_PARTS = ("shots", "dev", "choose", *["pool"] * 3)


class Set(NamedTuple):
    test: str
    cue: str
    names: dict[str, str]


def _numbered(words: str) -> dict[str, str]:
    return {str(number): word for number, word in enumerate(words.split())}


_TREC = {"DESC": "description", "ENTY": "entity", "ABBR": "abbreviation"}
SETS = {
    "sst2": Set("test", "sentiment", _numbered("terrible great")),
    "sst5": Set("test", "sentiment", _numbered("terrible bad maybe good great")),
    "agnews": Set("dev", "category", {"Sci/Tech": "science and technology"}),
    "trec": Set("dev", "category", _TREC | {"HUM": "human", "LOC": "location", "NUM": "number"}),
}
_RATES = {"dpt": (1e-4, 3e-4), "prompts": (0.003, 0.03)}


@dataclass(frozen=True)
class Lab:
    discriminator: str
    masked_lm: str
    data: Path
    out: Path
    shots: int
    steps: int
    test_rows: int
    prompt_length: int
    tasks: int
    pool_steps: int
    embedder: str | None
    inner_rate: float

    def split(self, name: str) -> None:
        train, test = (next((self.data / name).glob(f"{s}.*")) for s in ("train", SETS[name].test))
        task = LabelledData.read(train, test, "classification", (), None, "utf-8")
        parts: dict[str, list[Example]] = {"test": list(task.dev)}
        for example in task.train:
            parts.setdefault(_PARTS[key_of(*example.texts) % len(_PARTS)], []).append(example)
        parts["dev"] = draw_shots(parts["dev"], self.shots, 0)
        for part, examples in parts.items():
            examples.sort(key=lambda example: key_of("order", *example.texts))
            some = examples[: self.test_rows if part in ("test", "choose") else None]
            write_rows(
                self.file(name, part), ({"text": e.texts[0], "label": e.label} for e in some)
            )

    def file(self, name: str, part: str) -> Path:
        return self.out / name / f"{part}.jsonl"

    def pretrain(self, method: str) -> dict[str, float]:
        settings = {"TRAIN_STEPS": self.pool_steps, "Prompt.length": self.prompt_length}
        return ernie_jax.meta_prompt(
            self.masked_lm,
            self.file("sst5", "pool"),
            self.out / method,
            method=method,
            tasks=self.tasks,
            embedder=self.embedder,
            names=SETS["sst5"].names,
            gin_bindings=settings
            | {"LEARNING_RATE": 0.025, "MetaPrompt.inner_rate": self.inner_rate},
            quiet=True,
        )

    def accuracy(self, arm: str, name: str, rate: float, seed: int) -> float:
        out = self.out / name / f"{arm}-{rate:g}-{seed}"

        def run() -> float:
            model, how = self._method(arm, SETS[name])
            settings = {"LEARNING_RATE": rate, "SEED": seed, "Prompt.length": self.prompt_length}
            settings |= {"TRAIN_STEPS": self.steps}
            how |= {"shots": self.shots, "gin_bindings": settings}
            paths = self.file(name, "shots"), self.file(name, "dev"), out
            ernie_jax.finetune(model, *paths, **how, quiet=True)
            test = self.file(name, "choose" if seed == _CHOOSING_SEED else "test")
            truth = [json.loads(line)["label"] for line in test.read_text().splitlines()]
            guesses = [p["label"] for p in ernie_jax.predict(out, test, quiet=True)]
            shutil.rmtree(out)
            return 100 * statistics.mean(map(str.__eq__, truth, guesses))

        return float(kept(out.with_name(f"{out.name}.json"), run))

    def _method(self, arm: str, task: Set) -> tuple[str, dict[str, Any]]:
        if arm in ("head", "dpt"):
            how = {"names": task.names, "cue": task.cue} if arm == "dpt" else {}
            return self.discriminator, {"method": arm, **how}
        prompt = None if arm == "random" else self.out / arm
        return self.masked_lm, {"method": "prompt", "names": task.names, "prompt": prompt}


def compare(
    lab: Lab, pool: Any, arms: Sequence[str], rates: Sequence[float], sets: Sequence[str]
) -> None:
    """Each arm's rate is chosen on the last set's own rows for that."""

    def measure(
        settings: Sequence[tuple[str, float]], names: Sequence[str], seeds: Sequence[int]
    ) -> dict[str, dict[str, list[float]]]:
        jobs = {
            f"{arm}, rate {rate:g}": {
                n: [pool.submit(lab.accuracy, arm, n, rate, seed) for seed in seeds] for n in names
            }
            for arm, rate in settings
        }
        return {
            row: {name: [job.result() for job in some] for name, some in by_set.items()}
            for row, by_set in jobs.items()
        }

    best = dict.fromkeys(arms, rates[0])
    if rates[1:]:
        tried = measure([(a, r) for a in arms for r in rates], sets[-1:], [_CHOOSING_SEED])
        tabulate("Choosing", tried, with_mean=False)
        for arm in arms:
            best[arm] = max((tried[f"{arm}, rate {r:g}"][sets[-1]], r) for r in rates)[1]
    tabulate("Test accuracy", measure(list(best.items()), sets, _SEEDS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("discriminator")
    parser.add_argument("masked_lm")
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="*", default=list(_RATES), choices=_RATES)
    parser.add_argument("--sets", nargs="+", default=list(SETS), choices=SETS)
    parser.add_argument("--rates", nargs="+", type=float, help="To choose among.")
    parser.add_argument("--embedder")
    parser.add_argument("--inner-rate", type=float, default=MetaPrompt.inner_rate)
    sizes = {"shots": 8, "steps": 100, "test-rows": 2500, "prompt-length": 20, "tasks": 10}
    for name, default in (sizes | {"pool-steps": 2000, "workers": 1}).items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = vars(parser.parse_args())
    only, sets, rates, workers = map(options.pop, ("only", "sets", "rates", "workers"))
    lab = Lab(**options)
    with workers_for(lab.out, options, workers) as pool:
        for name in SETS:
            lab.split(name)
        if "dpt" in only:
            compare(lab, pool, ["head", "dpt"], rates or _RATES["dpt"], sets)
        if "prompts" in only:
            print("\nOn the pool, maml and ppt:", *pool.map(lab.pretrain, ["maml", "ppt"]))
            sentiment = [name for name in sets if name.startswith("sst")]
            compare(lab, pool, ["random", "ppt", "maml"], rates or _RATES["prompts"], sentiment)


if __name__ == "__main__":
    main()
