"""Tables, cubes and files: what their labels, keys and chunks cost.

`run.py interop` times the rows. Run this file itself for the memory that a large file takes.
"""

import argparse
import tempfile
import threading
import time
from pathlib import Path

import jax
import numpy as np
from harness import Peer, Row, assert_close, read

import jaxfit


def labelled(scale):
    import pandas as pd
    import xarray as xr

    series, n = max(int(50_000 * scale), 50), 256
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, n)
    y = rng.normal(size=(series, 1)) * x + rng.normal(size=(series, n))
    time_first = np.ascontiguousarray(y.T)
    table = pd.DataFrame(time_first, x, [f"sensor {i}" for i in range(series)])
    cube = xr.DataArray(time_first.reshape(n, 10, -1), {"time": x}, ("time", "lat", "lon"))

    def same(ours, theirs):
        assert_close(np.reshape(np.asarray(ours[0]), (-1, 2)), theirs[0])

    plain = [Peer("jaxfit on a NumPy array", lambda: read(jaxfit.fit_line(x, y)), same)]
    yield Row("Wide DataFrame", lambda: read(jaxfit.fit_line(table.index, table)), [y], plain, 0.67)
    yield Row(
        "DataArray, time first", lambda: read(jaxfit.fit_line(cube.time, cube)), [y], plain, 0.67
    )


def long_table(scale):
    import pandas as pd
    import polars as pl

    rows, groups = int(5_000_000 * scale), max(int(20_000 * scale), 1)
    rng = np.random.default_rng(0)
    key, x = rng.integers(groups, size=rows), rng.random(rows)
    y = rng.normal(size=groups)[key] * x + rng.normal(size=rows)
    names = np.array([f"sensor {i:05}" for i in range(groups)])

    for kind, keys in [("integer", key), ("text", names[key])]:
        table = pd.DataFrame({"key": keys, "x": x, "y": y})
        frame = pl.DataFrame({"key": keys, "x": x, "y": y})

        def ours(table=table):
            return read(jaxfit.fit_line(table.x, table.y, by=table.key))

        def apply(table=table):
            return table.groupby("key").apply(lambda group: np.polyfit(group.x, group.y, 1))

        def covariance(frame=frame):
            return frame.group_by("key").agg(slope=pl.cov("x", "y") / pl.var("x")).sort("key")

        pandas = Peer(
            "groupby().apply(np.polyfit)", apply, lambda a, b: assert_close(a[0], np.stack(b))
        )
        polars = Peer(
            "polars' grouped covariance (slope only)",
            covariance,
            lambda a, b: assert_close(a[0]["slope"], b["slope"]),
        )
        yield Row(f"by=, {kind} keys", ours, [x, y], [pandas], 8)
        yield Row(f"by=, {kind} keys, beside polars", ours, [x, y], [polars])


def lazy_cube(scale):
    import dask
    import xarray as xr

    n, lat, lon = 256, max(int(200 * scale), 4), 250
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, n)
    y = rng.normal(size=(lat, lon)) * x[:, None, None] + rng.normal(size=(n, lat, lon))
    y[rng.random(y.shape) < 0.1] = np.nan
    cube = xr.DataArray(y, {"time": x}, ("time", "lat", "lon")).chunk(lat=lat // 4)
    polyfit = Peer(
        "xarray's polyfit",
        lambda: cube.polyfit("time", 1).polyfit_coefficients.compute(),
        lambda ours, theirs: assert_close(ours[0], theirs.transpose(..., "degree")),
    )
    yield Row(
        "Lazy cube with gaps",
        lambda: dask.compute(*read(jaxfit.fit_line(cube.time, cube))),
        [y],
        [polyfit],
        20,
    )


def rows(scale):
    for part in (labelled, long_table, lazy_cube):
        yield from part(scale)


def own_memory():
    """The bytes that this process holds beside mapped files, on Linux."""
    lines = Path("/proc/self/status").read_text().splitlines()
    line = next(line for line in lines if line.startswith("RssAnon"))
    return 1024 * int(line.split()[1])


def large_file(folder, gigabytes):
    n, piece = 256, 50_000
    series = piece * max(round(gigabytes * 1e9 / (8 * n * piece)), 1)
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, n)
    block = 3 * x + rng.normal(size=(piece, n))
    block[rng.random(block.shape) < 0.1] = np.nan
    with (folder / "y.bin").open("wb") as file:
        for _ in range(series // piece):
            block.tofile(file)
    del block
    y = np.memmap(folder / "y.bin", np.float64, "r", shape=(series, n))

    samples, done = [own_memory()], threading.Event()

    def watch():
        while not done.wait(0.005):
            samples.append(own_memory())

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    fit = jaxfit.fit_line(x, y)
    seconds = time.perf_counter() - start
    done.set()
    # A leaf that is the same for every series is kept once.
    result = sum(leaf.nbytes for leaf in jax.tree.leaves(fit) if leaf.strides[0])
    np.testing.assert_allclose(fit.slope.mean(), 3, atol=0.01)
    print(
        f"{y.nbytes / 1e9:.1f} GB, {series:,} series: {seconds:.1f} s with compilation. The result"
        f" holds {result / 1e9:.2f} GB; the whole process, at its peak,"
        f" {(max(samples) - result) / 1e9:.2f} GB more."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Fit a large memory-mapped file with gaps.")
    parser.add_argument("--gigabytes", type=float, default=10)
    parser.add_argument("--folder", help="where to write the file, which is then deleted")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        large_file(Path(folder), options.gigabytes)
