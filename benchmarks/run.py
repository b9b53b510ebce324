"""Time jaxfit beside its peers in one process, and print a Markdown table."""

import argparse
import importlib
import os
import platform

import jax
import numpy as np
from harness import measure

SUITES = ["linear", "exponentials", "piecewise", "curves", "shapes", "device", "interop"]
HEADER = [
    "Work",
    "jaxfit, ms",
    "One read, ms",
    "Fastest peer",
    "Peer, ms",
    "Times faster",
    "Target",
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)}; by default all")
    parser.add_argument("--match", default="", help="only the rows whose name contains this")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of series")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contender gets")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite is named {', '.join(unknown)}")

    # The peers that are written in JAX need this to compute in float64. jaxfit does not.
    jax.config.update("jax_enable_x64", True)
    print(
        f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores; Python",
        f"{platform.python_version()}, JAX {jax.__version__}, NumPy {np.__version__}\n",
    )
    print("|", " | ".join(HEADER), "|\n|---|--:|--:|---|--:|--:|--:|")
    for suite in options.suites or SUITES:
        for row in importlib.import_module(suite).rows(options.scale):
            if options.match in row.work:
                print("|", " | ".join(measure(row, options.rounds)), "|", flush=True)


if __name__ == "__main__":
    main()
