"""Counts the wrong answers on hard series: python benchmarks/hunt.py [--series N] [model ...]"""

import argparse
from collections import Counter

import numpy as np
from hunt_cases import CASES, distort, draw
from hunt_reference import misses

from jaxfit import Status

CHUNK = 2000
COLUMNS = ("Series", "OK", "Precision loss", "Inexact", "Wrong", "Needless failures")


def worst(checks):
    return np.max([ratios for name, ratios in checks.items() if name != "status"], axis=0)


def hunt(case, dtype, series, traced, show, distorted):
    counts = Counter()
    for seed in range(-(-series // CHUNK)):
        rng = np.random.default_rng(seed)
        batch = draw(case, rng, min(CHUNK, series), dtype)
        batch = distort(case, batch, rng) if distorted else batch
        fit = case.fit(batch, traced)
        checks = misses(case, batch, fit)
        inexact, wrong = np.flatnonzero(worst(checks) > 1), []
        if len(inexact):
            again = misses(case, batch.rows(inexact), fit[inexact], leeway=0.01)
            wrong = inexact[worst(again) > 1]
        lost, needless = np.sum(fit.status == Status.PRECISION_LOSS), np.sum(checks["status"] > 1)
        found = len(fit), fit.ok.sum(), lost, len(inexact), len(wrong), needless
        counts.update(dict(zip(COLUMNS, found, strict=True)))
        for i in wrong[:show]:
            shares = " ".join(f"{check}={r[i]:.1e}" for check, r in checks.items() if r[i] > 1)
            features = ", ".join(str(values[i]) for values in batch.features.values())
            print(f"  seed {seed} row {i}: {fit.count[i]} samples, {shares} [{features}]")
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(CASES))
    parser.add_argument("--series", type=int, default=50_000, help="for each model and dtype")
    parser.add_argument("--traced", action="store_true", help="fit under jax.jit")
    parser.add_argument("--show", type=int, default=0, help="wrong ones to list from each chunk")
    parser.add_argument(
        "--distorted", action="store_true", help="y that the model doesn't describe"
    )
    parser.add_argument("--dtypes", nargs="+", default=["float64", "float32"])
    arguments = parser.parse_args()
    print("| Model | dtype |", " | ".join(COLUMNS), "|")
    for name in arguments.models:
        for dtype in arguments.dtypes:
            options = arguments.series, arguments.traced, arguments.show, arguments.distorted
            counts = hunt(CASES[name], dtype, *options)
            print(f"| {name} | {dtype} |", *(f"{counts[key]:,} |" for key in COLUMNS), flush=True)
