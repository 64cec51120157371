"""Watching a run from Python and in MLflow: python callbacks.py CORPUS RUN [GIN_BINDING...]

It needs the `mlflow` extra. The run goes to MLFLOW_TRACKING_URI, or else to ./mlflow.db.
"""

import sys
from typing import Any

import ernie_jax

corpus, run, *bindings = sys.argv[1:]


def print_scores(metrics: dict[str, Any]) -> None:
    """A callback gets each step's line of metrics.jsonl. Some steps have held-out scores."""
    for objective, score in metrics.get("eval", {}).items():
        print(f"step {metrics['step']}: {objective} {score['accuracy']:.1%}")


ernie_jax.pretrain(
    corpus,
    run,
    callbacks=[print_scores],
    gin_bindings=["Run.trackers = ['mlflow']", *bindings],  # Or ['wandb'], or both.
    quiet=True,
)
