"""The time of a repeated call on one short text, for a model that stays loaded.

python -m benchmarks.latency MODEL...
"""

import argparse
import time
from collections.abc import Callable

import numpy as np

import ernie_jax
from benchmarks.harness import Report, Result

_CALLS = 200


def latency(method: Callable[[list[str]], object]) -> Result:
    """Each call has another text, so that nothing but the compiled program is reused."""
    seconds = []
    for number in range(1 + _CALLS):
        started = time.perf_counter()
        method([f"Flight {number} leaves for the [MASK] of France in the morning."])
        seconds.append(time.perf_counter() - started)
    median, slow = np.percentile(seconds[1:], [50, 95]).tolist()
    return {"first_s": seconds[0], "median_ms": 1e3 * median, "p95_ms": 1e3 * slow}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="Pre-trained or tuned.")
    report = Report(None)
    for name in parser.parse_args().models:
        model = ernie_jax.load(name)
        for method in (model.embed, model.fill_mask, model.predict):
            try:
                report(f"{name} {method.__name__}", latency(method))
            except ernie_jax.UserError as error:  # No model has both kinds of head.
                print(error)


if __name__ == "__main__":
    main()
