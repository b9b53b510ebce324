"""A map of warming from a gappy cube that stays in Dask's chunks."""

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

import jaxfit

months = pd.date_range("2000-01-01", periods=300, freq="MS")
coords = {"time": months, "lat": np.arange(-88.0, 90, 4), "lon": np.arange(0.0, 360, 4)}
rng, shape, chunks = da.random.default_rng(0), (300, 45, 90), (-1, 15, -1)
noise = xr.DataArray(rng.normal(0, 0.5, shape, chunks=chunks), coords)
warming = 0.01 + 0.04 * (noise.lat / 90) ** 2
cube = noise + warming * ((noise.time - noise.time[0]) / pd.Timedelta(days=365.25))
cube = cube.where(rng.random(shape, chunks=chunks) > 0.2)

# Nothing is computed yet. With a dask.distributed Client open, the rest would run on its cluster.
fit = jaxfit.fit_line(cube.time, cube, unit="Y")
trends = fit.to_xarray()[["slope", "p_values", "count"]].compute()

significant = trends.p_values.sel(param="slope") < 0.01
print(f"{significant.mean():.0%} of the cells show a trend. Degrees a decade, by latitude:")
print(10 * trends.slope.mean("lon")[::11].to_series().round(3))
