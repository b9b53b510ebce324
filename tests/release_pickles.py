"""The fits in `data/fits-0.1.0.pickle`, and the values that version 0.1.0 read from them.

To write that file again, run this from `tests`, with a checkout of 3ba21b1 on PYTHONPATH:

    python -c "import release_pickles; release_pickles.write_pickles()"
"""

import pickle
from pathlib import Path

import jax.numpy as jnp
import numpy as np

import jaxfit

PATH = Path(__file__).parent / "data" / "fits-0.1.0.pickle"
FIELDS = ("params", "stderr", "sse", "r2", "adjusted_r2", "aic", "count", "status", "origin")


def saturation(x, top, half):
    return top * x / (half + x)


def create_fits():
    """By name, a fit and an x to evaluate it at."""
    import pandas as pd
    import xarray as xr

    x = np.linspace(3, 5, 16)
    y = 50 * np.exp(3 - x) + np.random.default_rng(0).normal(0, 0.3, (3, 16))
    y[0, 3] = y[2] = np.nan
    predictors = np.stack([x, np.sin(3 * x)], axis=-1)
    dates = pd.date_range("2026-01-01", periods=16, tz="Asia/Tokyo")
    table = pd.DataFrame(y.T, dates, ["a", "b", "c"])
    cube = xr.DataArray(y, {"site": ["a", "b", "c"], "depth": x}, ("site", "depth"))
    line, cubic = jaxfit.fit_line(x, y), jaxfit.fit_polynomial(x, y, 3)
    fits = {
        "line": line,
        "filled": line.filled(-1.0),
        "jax arrays": jaxfit.fit_line(x, jnp.asarray(y)),
        "robust": jaxfit.fit_line(x, y, loss="huber", errors="autocorrelated"),
        "polynomial": cubic,
        "selection": jaxfit.select([line, cubic]),
        "exponentials": jaxfit.fit_exponentials(x, y, 1),
        "counts": jaxfit.fit_exponentials(x, y.round(), 1, loss="poisson"),
        "curve": jaxfit.fit_curve(saturation, x, y, [4, -2.5]),
        "given breaks": jaxfit.fit_piecewise(x, y, breaks=[4]),
        "free breaks": jaxfit.fit_piecewise(x, y, 2, degree=0),
        "joined breaks": jaxfit.fit_piecewise(x, y, 2),
        "grouped": jaxfit.fit_line(np.tile(x, 3), y.ravel(), by=np.repeat(["a", "b", "c"], 16)),
        "cube": jaxfit.fit_line(cube.depth, cube),
    }
    return {name: (fit, x) for name, fit in fits.items()} | {
        "regression": (jaxfit.fit_regression(predictors, y, intercept=False), predictors),
        "zoned table": (jaxfit.fit_line(dates, table, unit="D"), dates),
    }


def read_values(fit, x):
    values = {name: getattr(fit, name) for name in FIELDS}
    values |= {"predict": fit.predict(x), "interval": fit.interval(x)[1], "labels": fit.labels}
    return {name: np.asarray(value) for name, value in values.items()}


def write_pickles():
    fits = create_fits().items()
    entries = {name: pickle.dumps((fit, x, read_values(fit, x))) for name, (fit, x) in fits}
    PATH.write_bytes(pickle.dumps(entries))
