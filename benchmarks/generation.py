"""CoNT beside likelihood alone on E2E, and dialogue control on one domain of SGD. Both resume.

python -m benchmarks.generation MODEL DATA --out FOLDER [--only cont dialogue]
"""

import argparse
import json
import statistics
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ernie_jax
from benchmarks.lab import kept, tabulate, workers_for
from benchmarks.sets import write_rows
from ernie_jax.adapt.generation.scoring import overlap
from ernie_jax.adapt.labelled import LabelledData
from ernie_jax.corpus.hashing import key_of
from ernie_jax.io import lines
from ernie_jax.train.storage.run_folder import RunFolder

_SEEDS = (0, 1, 2)
# The method, its settings, and the weight of similarity in each of its rows.
_ARMS: dict[str, tuple[str, dict[str, Any], dict[str, float]]] = {
    "cont": ("cont", {}, {"CoNT without re-ranking": 0, "CoNT": 0.5}),
    "naive": ("cont", {"Contrast.naive": True}, {"naive contrastive": 0}),
    "mle": ("mle", {}, {"MLE": 0}),
    "long": ("mle", {}, {"MLE for as long as CoNT": 0}),
}
_CONT_COST = 10  # In MLE's steps.
_STRENGTHS = (5, 10, 15)


@dataclass(frozen=True)
class Lab:
    model: str
    data: Path
    out: Path
    rate: float
    warm_steps: int
    steps: int
    batch: int
    domain: str
    epochs: int
    dialogues: int

    def _tune(self, model: str | Path, name: str, method: str, settings: dict[str, Any]) -> Path:
        shared = {"SEQ_LEN": 128, "BATCH_SIZE": self.batch, "Decoding.no_repeat": 4}
        train = self.data / "e2e/train.tsv.xz"
        dev = self.out / "e2e-dev.jsonl"
        out = self.out / name
        ernie_jax.finetune(
            model, train, dev, out, method=method, gin_bindings=shared | settings, quiet=True
        )
        return out

    def warm_up(self, seed: int) -> Path:
        settings = {"TRAIN_STEPS": self.warm_steps, "LEARNING_RATE": self.rate, "SEED": seed}
        return self._tune(self.model, f"warm-{seed}", "mle", settings)

    def arm(self, name: str, seed: int) -> dict[str, dict[str, float]]:
        """Every arm goes on from the same weights, with the same batches."""
        method, settings, rows = _ARMS[name]
        updates = self.steps * (_CONT_COST if name == "long" else 1)
        settings = settings | {"TRAIN_STEPS": updates, "LEARNING_RATE": self.rate / 4}
        settings |= {"SEED": 100 + seed, "Contrast.warm_up": 0}

        def run() -> dict[str, dict[str, float]]:
            out = self._tune(self.out / f"warm-{seed}", f"{name}-{seed}", method, settings)
            steps = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
            cost = {"ms a step": 1000 * statistics.median(step["seconds"] for step in steps)}
            return {
                row: self._test(out, share, timed=not seed) | cost for row, share in rows.items()
            }

        return dict(kept(self.out / f"{name}-{seed}.json", run))

    def _test(self, tuned: Path, similarity: float, timed: bool) -> dict[str, float]:
        """A second call is timed, since it finds the decoder compiled."""
        references, settings = self.references("test"), {"Decoding.similarity": similarity}
        for _ in range(1 + timed):
            start = time.perf_counter()
            found = ernie_jax.predict(tuned, list(references), gin_bindings=settings, quiet=True)
        cost = {"s to decode": time.perf_counter() - start} if timed else {}
        kind = RunFolder(tuned).manifest["tuning"]["settings"]
        outputs = [one["text"] for one in found]
        scores = overlap(list(references.values()), outputs, kind["cased"], kind["accented"])
        return {name: 100 * scores[name] for name in ("bleu", "rougeL")} | cost

    def references(self, split: str) -> dict[str, list[str]]:
        path, found = self.data / "e2e" / f"{split}.tsv.xz", dict[str, list[str]]()
        for example in LabelledData.read(path, path, "generation", (), None, "utf-8").dev:
            found.setdefault(example.texts[0], []).append(example.label)
        return found

    def train_dialogue(self) -> None:
        """SGD's dev file has other services, so the domain's training dialogues are split."""
        parts: dict[str, list[Any]] = {"test": [], "dev": [], "train": []}
        for record in map(json.loads, lines.read_lines(self.data / "sgd/train.jsonl.xz", "utf-8")):
            if all(service.startswith(self.domain) for service in record["services"]):
                parts[("test", "test", "dev", *["train"] * 9)[key_of(record["id"]) % 12]].append(
                    record
                )
        paths = {
            name: write_rows(self.out / f"sgd-{name}.jsonl", rows) for name, rows in parts.items()
        }
        settings = {"LEARNING_RATE": self.rate, "SEQ_LEN": 128, "BATCH_SIZE": self.batch}
        out = self.out / "dialogue"
        ernie_jax.train_dialogue(
            self.model,
            paths["train"],
            out,
            dev=paths["dev"],
            epochs=self.epochs,
            gin_bindings=settings,
            quiet=True,
        )

    def control(self, split: str, count: int, strength: float) -> list[dict[str, Any]]:
        def run() -> list[dict[str, Any]]:
            return ernie_jax.evaluate_dialogue(
                self.out / "dialogue",
                self.out / f"sgd-{split}.jsonl",
                counts=[count],
                methods=["guided"] if split == "dev" else None,
                limit=self.dialogues,
                samples=2,
                gin_bindings={"Control.strength": strength},
                quiet=True,
            )

        return list(kept(self.out / f"control-{split}-{count}-{strength}.json", run))


def cont(lab: Lab, pool: Any) -> None:
    some = list(lab.references("dev").items())[::8]
    write_rows(
        lab.out / "e2e-dev.jsonl", ({"source": s, "target": t} for s, ts in some for t in ts)
    )
    jobs = []
    for seed, warm in [(seed, pool.submit(lab.warm_up, seed)) for seed in _SEEDS]:
        warm.result()
        jobs += [pool.submit(lab.arm, name, seed) for name in _ARMS]
    table: dict[str, dict[str, list[float]]] = {}
    for row, scores in (pair for job in jobs for pair in job.result().items()):
        for name, value in scores.items():
            table.setdefault(row, {}).setdefault(name, []).append(value)
    tabulate("E2E's test set", table, with_mean=False)


def dialogue(lab: Lab, pool: Any) -> None:
    pool.submit(lab.train_dialogue).result()
    tried = {s: pool.submit(lab.control, "dev", 5, s) for s in _STRENGTHS}
    for strength, job in tried.items():
        print("dev, strength", strength, {k: job.result()[0][k] for k in ("success", "f1")})
    strength = max(tried, key=lambda s: sum(tried[s].result()[0][k] for k in ("success", "f1")))
    jobs = [pool.submit(lab.control, "test", count, strength) for count in (9, 7, 5, 3, 1)]
    for row in (row for job in jobs[::-1] for row in job.result()):
        print(json.dumps(row), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="*", default=["cont", "dialogue"])
    parser.add_argument("--rate", type=float, default=1e-4)
    parser.add_argument("--domain", default="Flights")
    sizes = {"warm-steps": 5000, "steps": 1000, "batch": 32, "epochs": 5, "dialogues": 100}
    for name, default in (sizes | {"workers": 1}).items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = vars(parser.parse_args())
    only, workers = options.pop("only"), options.pop("workers")
    with workers_for(options["out"], options, workers) as pool:
        for name in only:
            {"cont": cont, "dialogue": dialogue}[name](Lab(**options), pool)


if __name__ == "__main__":
    main()
