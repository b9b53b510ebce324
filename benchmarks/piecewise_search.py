"""How the search for joined breaks compares with pwlf's, or with an exhaustive one."""

import argparse
import sys
from pathlib import Path

import numpy as np

import jaxfit

KINDS = ("kinked", "smooth", "walk")


def hard_series(kind, seed, n):
    """x and y. Odd seeds have uneven x, and the number of kinks is unrelated to the fit's."""
    rng = np.random.default_rng([KINDS.index(kind), seed, n])
    x = np.sort(rng.random(n)) if seed % 2 else np.linspace(0, 1, n)
    if kind == "walk":
        return x, rng.normal(size=n).cumsum()
    if kind == "kinked":
        knots = np.r_[0, np.sort(rng.random(rng.integers(1, 6))), 1]
        curve = np.interp(x, knots, rng.normal(size=len(knots)))
    else:
        curve = np.sin(rng.uniform(2, 14, (3, 1)) * x + rng.uniform(0, 7, (3, 1))).mean(axis=0)
    return x, curve + 10 ** rng.uniform(-2.5, -0.5) * rng.normal(size=n)


def pwlf_sse(x, y, segments):
    """The sse of pwlf's global search, or NaN if it leaves a segment fewer than two samples."""
    import pwlf

    model = pwlf.PiecewiseLinFit(x, y, seed=0)
    breaks = model.fit(segments)[1:-1]
    sizes = np.diff(np.r_[0, np.searchsorted(x, breaks), len(x)])
    return model.ssr if sizes.min() >= 2 else np.nan


def compare_with_exhaustive(cases, count):
    """Each case is "segments,degree,join,samples"."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import piecewise_exhaustive as exhaustive

    print(f"| Case | Series | Over 0.1% worse: {', '.join(exhaustive.KINDS)} | Worst |")
    print("|---|--:|--:|--:|")
    for case in cases:
        segments, degree, join, n = (int(v) if v.isdigit() else v for v in case.split(","))
        x, y = exhaustive.make_batch(count, n, first_seed=1000)
        actual = jaxfit.fit_piecewise(x, y, segments, degree=degree, join=join).sse
        optima = [
            exhaustive.compute_lines_optimum(*series, segments, sse)
            if degree == 1
            else exhaustive.compute_curves_optimum(*series, segments, degree, join)
            for *series, sse in zip(x, y, actual, strict=True)
        ]
        excess = (actual / optima - 1).reshape(-1, count)
        misses = ", ".join(map(str, np.sum(~(excess <= 1e-3), axis=1)))
        print(f"| {case} | {excess.size} | {misses} | {excess.max():+.2%} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=20, help="of each kind, for each row")
    parser.add_argument("--samples", type=int, nargs="+", default=[60, 256])
    parser.add_argument("--exhaustive", nargs="+", metavar="SEGMENTS,DEGREE,JOIN,SAMPLES")
    options = parser.parse_args()
    if options.exhaustive:
        compare_with_exhaustive(options.exhaustive, options.series)
        return
    print("| Samples | Segments | Series | Within 0.1% or better | Over 0.1% better | Worst |")
    print("|--:|--:|--:|--:|--:|--:|")
    for n in options.samples:
        for segments in range(2, 6):
            seeds = range(100 * segments, 100 * segments + options.series)
            pairs = [hard_series(kind, seed, n) for kind in KINDS for seed in seeds]
            theirs = np.array([pwlf_sse(x, y, segments) for x, y in pairs])
            ours = jaxfit.fit_piecewise(*np.stack(pairs, axis=1), segments).sse
            excess = (ours / theirs - 1)[~np.isnan(theirs)]
            cells = n, segments, len(excess), sum(excess <= 1e-3), sum(excess < -1e-3)
            print("|", " | ".join(map(str, cells)), f"| {excess.max():+.3%} |", flush=True)


if __name__ == "__main__":
    main()
