"""What a call costs besides its warm time: compilation, memory and growth. Prints a table.

Each figure comes from a new process.
"""

import importlib
import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from harness import figure, read, seconds


def decays(series, n):
    x = np.linspace(0, 5, n)
    y = np.random.default_rng(0).normal(0, 0.02, (series, n))
    y += np.exp(-4 * x) + np.exp(-x / 2)
    return x, y


def waves(x, *params):
    return sum(a * jnp.sin(b * x) for a, b in zip(params[::2], params[1::2], strict=True))


def importing():
    return seconds(lambda: importlib.import_module("jaxfit"), 0)


def first_call(name, *arguments, **options):
    fit, (x, y) = getattr(importlib.import_module("jaxfit"), name), decays(1000, 256)
    if name == "fit_curve":
        start = np.stack([np.ones(10), np.arange(2.0, 22, 2)], axis=1).ravel()
        y = np.asarray(waves(x, *start)) + y / 100
        return seconds(lambda: read(fit(waves, x, y, start)), 0)
    return seconds(lambda: read(fit(x, y, *arguments, **options)), 0)


def compilations():
    import jaxfit

    events, rng = [], np.random.default_rng(0)
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    sizes = rng.choice(np.unique(np.geomspace(1, 50_000, 400).astype(int)), 200, replace=False)
    for series, n in zip(sizes, rng.permutation(np.arange(70, 270)), strict=True):
        read(jaxfit.fit_polynomial(*decays(series, n), 3))
    return sum("backend_compile" in name for name in events)


def peak():
    """Of this process so far, in MB."""
    kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return kilobytes / (1e6 if sys.platform == "darwin" else 1e3)


def peak_memory():
    import jaxfit

    x, y = decays(1_000_000, 256)
    before = peak()
    read(jaxfit.fit_polynomial(x, y, 3))
    return peak() - before


def growth(name, series):
    """For ten times the series or the samples, the larger ratio of times, and that of memory."""
    from sweep_models import MODELS, data

    model, times, peaks = next(model for model in MODELS if model.name == name), [], []
    # Repeats of a few series, since making many would set the peak.
    shapes = ((series, 300), (10 * series, 300), (series, 3000))
    few = [(*data(model.signal, (100, n)), count // 100) for count, n in shapes]
    batches = [(x, np.tile(y, (repeats, 1))) for x, y, repeats in few]
    before = peak()
    for x, y in batches:
        read(model.fit(x, y))
        times.append(seconds(lambda x=x, y=y: read(model.fit(x, y)), 1))
        peaks.append(peak() - before)
    return f"{figure(max(times[1:]) / times[0])} and {figure(peaks[-1] / peaks[0])}"


ROWS = [
    ("`import jaxfit` after `import jax`, s", 0.1, importing),
    ("First line, s", 1, first_call, "fit_line"),
    ("First cubic, s", 1, first_call, "fit_polynomial", 3),
    ("First two exponentials, s", 4, first_call, "fit_exponentials", 2),
    ("First four searched constants, s", 4, lambda: first_call("fit_piecewise", 4, degree=0)),
    ("First four searched free lines, s", 4, lambda: first_call("fit_piecewise", 4, join="free")),
    ("First four searched joined lines, s", 4, first_call, "fit_piecewise", 4),
    ("First degree 20, s", 15, first_call, "fit_polynomial", 20),
    ("First curve of 20 parameters, s", 15, first_call, "fit_curve"),
    ("Compilations in 200 cubics, each of a new shape", 12, compilations),
    ("Peak memory that a cubic adds to 2 GB of data, MB", 400, peak_memory),
    *(
        (f"Ten times the data, time and memory: {name}", 12, growth, name, series)
        for name, series in [
            ("Cubic", 10_000),
            *((name, 2000) for name in ("Line, Huber", "Exponential", "Curve", "Spline, 3 knots")),
            ("2 joined lines, searched", 2000),
        ]
    ),
]


def measure(row):
    _, _, function, *arguments = ROWS[row]
    return function(*arguments)


if __name__ == "__main__":
    print("| Cost | Measured | Target |\n|---|--:|--:|")
    for row, (name, target, *_) in enumerate(ROWS):
        if all(word in name for word in sys.argv[1:]):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                value = pool.submit(measure, row).result()
            value = figure(value) if isinstance(value, float) else value
            print(f"| {name} | {value} | {target} |", flush=True)
