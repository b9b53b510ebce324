"""Cubes, in memory and lazy."""

import dask
import dask.array as da
import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from batch import CURVES, PARAMS, SHUFFLE, W, X, Y, lines
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from xarray.testing import assert_allclose as assert_same
from xarray.testing import assert_identical

from jaxfit import fit_curve, fit_line, fit_piecewise, fit_regression
from jaxfit.batch import dispatch

DAYS = pd.date_range("2024-01-01", periods=8)
CUBE = xr.DataArray(
    Y.T[:, :, None] * [1, -2],
    {
        "time": DAYS,
        "lat": ("lat", [30, 20, 10], {"units": "degrees_north"}),
        "area": (("lat", "lon"), np.arange(6).reshape(3, 2)),
        "step": ("time", X),
        "height": 2.0,
    },
    ("time", "lat", "lon"),
)
MAP = CUBE.isel(time=0, drop=True)
SLOPES = MAP.copy(data=PARAMS[:, :1] * [1, -2])
FITTED = CUBE.copy(data=CURVES.T[:, :, None] * [1, -2])


@pytest.mark.parametrize("dims", [("time", "lat", "lon"), ("lon", "time", "lat")], ids=str)
def test_any_dimension(dims):
    cube = CUBE.transpose(*dims)
    fit = fit_line(cube.time, cube, unit="D")
    assert_same(fit.slope.transpose("lat", "lon"), SLOPES)
    assert fit.slope.lat.attrs == {"units": "degrees_north"}
    assert_same(fit.params.sel(param="slope", drop=True), fit.slope)
    assert fit.covariance.dims[2:] == ("param", "param_2")
    assert_same(fit.predict(cube.time), FITTED.transpose(*dims))
    assert_same(fit.residuals(CUBE.time, CUBE), CUBE - FITTED)


@pytest.mark.parametrize(
    ("x", "axis"), [("step", None), (X, None), (X, "time"), (X, 0), (CUBE.step + 0 * MAP, "time")]
)
def test_ways_to_name_the_samples(x, axis):
    assert_same(fit_line(x, CUBE, axis=axis).slope, SLOPES)


def test_arguments_are_aligned():
    weights = (CUBE.step.copy(data=W) ** CUBE.lat.copy(data=[0, 1, 2])).T.sortby("lat")
    origin = CUBE.lat.copy(data=[0, 1, 2]).sortby("lat")
    fit = fit_line(CUBE.step[SHUFFLE], CUBE, weights=weights, origin=origin)
    assert_allclose(fit.params[:, 0], lines(X - [[0], [1], [2]], Y, W ** np.c_[[0, 1, 2]]))


def test_places_to_predict_at():
    fit = fit_line(CUBE.step, CUBE)
    ahead = fit.predict(xr.DataArray(X, {"ahead": list("abcdefgh")}))
    assert ahead.dims == ("ahead", "lat", "lon")
    assert_same(ahead.sel(ahead="a", drop=True), fit.intercept)
    assert_allclose(fit.predict(X).sel(time=3), FITTED[3])
    assert_same(fit.predict(0), fit.intercept)
    assert_same(fit.predict(MAP.area.T), fit.intercept + fit.slope * MAP.area)
    part = CUBE.sel(lat=[10, 30])
    assert_same(fit.residuals(part.step, part), part - FITTED.sel(lat=[10, 30]))


def test_indexing_keeps_coordinates():
    fit = fit_line(CUBE.step, CUBE)
    assert_identical(fit[1:, 0].slope, fit.slope[1:, 0])
    assert_identical(fit.loc[20].slope, fit.slope.sel(lat=20))
    assert_identical(fit.loc[{"lat": [10, 30]}].r2, fit.r2.sel(lat=[10, 30]))
    assert list(fit[(fit.slope > 0).T].slope.area) == [0, 3, 4]
    assert list(fit.labels["lat"]) == [30, 20, 10]
    assert fit.to_pandas().index.names == ["lat", "lon"]
    assert_same(fit[0, 0].predict(CUBE.step), FITTED[:, 0, 0])


def test_predictors_on_any_dimension():
    predictors = xr.Dataset({"step": CUBE.step.reset_coords(drop=True)})
    for given in (predictors, predictors.to_dataarray("p"), CUBE.step):
        fit = fit_regression(given, CUBE)
        assert_same(fit.coefficients.isel(predictor=0, drop=True), SLOPES)
        assert_allclose(fit.predict(given), FITTED)


def test_by_a_coordinate():
    long = xr.DataArray(
        Y.ravel(), {"t": ("row", np.tile(X, 3)), "id": ("row", np.repeat([4, 5, 6], 8))}, "row"
    )
    fit = fit_line("t", long, by="id")
    assert_same(fit.slope, xr.DataArray(PARAMS[:, 0], {"id": [4, 5, 6]}))
    assert_same(fit_line("t", long, by=["id"]).slope, fit.slope)
    assert_same(fit.predict(long.t, by=long.id), long.copy(data=CURVES.ravel()))


ZONED = DAYS.tz_localize("Europe/Berlin")
KEYS = pd.DataFrame({"site": pd.Categorical(list("ab") * 4), "day": ZONED[[0] * 4 + [1] * 4]})


@pytest.mark.parametrize(
    "fit",
    [
        lambda: fit_line(CUBE.time, CUBE),
        lambda: fit_line(CUBE.time, CUBE.stack(cell=["lat", "lon"])),
        lambda: fit_line(ZONED, pd.DataFrame(Y.T, columns=["a", "b", 3])),
        lambda: fit_line(X, X, by=KEYS),
        lambda: fit_line(X, X, by=pd.cut(X, 2)),
        lambda: fit_line(X, Y[0]),
    ],
    ids=["cube", "stacked", "table", "keys", "bins", "single"],
)
def test_a_dataset_survives_netcdf(fit, tmp_path):
    fit = fit()
    dataset = fit.to_xarray()
    assert_allclose(dataset.slope, fit.slope)
    dataset.to_netcdf(tmp_path / "fit.nc", engine="netcdf4")
    assert_identical(xr.load_dataset(tmp_path / "fit.nc", engine="netcdf4"), dataset)


@pytest.fixture
def fits(monkeypatch):
    """The shape of each batch that is fitted."""
    shapes, run = [], dispatch.run_on_host

    def counted(task, arguments, batch, **options):
        if type(task).__name__ == "Fitting":
            shapes.append(batch)
        return run(task, arguments, batch, **options)

    monkeypatch.setattr(dispatch, "run_on_host", counted)
    return shapes


def reads(fit):
    return [
        *(fit.slope, fit.stderr, fit.covariance, fit.p_values, fit.ok, fit.dof, fit.origin),
        *(fit.predict(CUBE.time), fit.interval(CUBE.time)[0], fit.param_interval()[1]),
        *(fit.filled(0).r2, fit[1:, 0].slope, fit.to_xarray()),
    ]


def test_each_chunk_is_fitted_once_and_only_when_asked(fits):
    cube = CUBE.chunk(lon=1)
    fit = fit_line(cube.time, cube, unit="D")
    lazy = [*reads(fit), fit.residuals(cube.time, cube)]
    assert all(map(dask.is_dask_collection, lazy))
    assert "lazy" in repr(fit)
    assert not fits
    computed = dask.compute(*lazy)
    assert fits == [(3, 1), (3, 1)]
    eager = fit_line(CUBE.time, CUBE, unit="D")
    for ours, expected in zip(computed, [*reads(eager), CUBE - FITTED], strict=True):
        assert_same(ours, expected)


@pytest.mark.parametrize("how", ["compute", "persist"])
def test_a_lazy_fit_can_be_kept(fits, how):
    fit = getattr(fit_line(CUBE.step, CUBE.chunk(lon=1)), how)()
    assert_same(fit.slope.compute(), SLOPES)
    assert_allclose(fit.to_pandas()["slope"], SLOPES.values.ravel())
    assert len(fits) == 2


def test_chunks_of_time_and_lazy_dates():
    dates = CUBE.time.broadcast_like(CUBE).chunk(time=3)
    fit = fit_line(dates, CUBE.chunk(time=3), axis="time", unit="D")
    assert_same(fit.predict(dates).compute(), FITTED)
    assert_same(fit.slope.compute(), SLOPES)
    assert list(fit[:, 0][fit.slope[:, 0] > 0].slope.lat) == [30, 10]


def test_a_bare_dask_array():
    fit = fit_piecewise(DAYS, da.from_array(Y, (3, 4)), breaks=[DAYS[4]], degree=0)
    assert isinstance(fit.breaks, da.Array)
    assert (fit.breaks.compute() == DAYS[4]).all()
    assert_allclose(fit.coefficients[:, 1, 0].compute(), Y[:, 4:].mean(axis=1))
    assert_allclose(fit_line(X, da.from_array(Y[0], 3)).params.compute(), PARAMS[0])


@pytest.mark.parametrize("shared", [True, False])
def test_a_lazy_fit_uses_its_arguments_as_at_the_call(shared):
    shape = (8,) if shared else (3, 8)
    x, weights, where = (np.broadcast_to(a, shape).copy() for a in (X, W, X != 5))
    origin, breaks = np.full(shape[:-1], 1.0), np.full((*shape[:-1], 1), 4.0)
    grid, value = np.ma.masked_array(x.copy(), x == 1), np.full(shape[:-1], 7.0)

    def read_results(y):
        fit = fit_line(np.broadcast_to(x, (3, 8)), y, weights=weights, where=where, origin=origin)
        failed = fit_line(x, y * np.nan).filled(value)
        steps = fit_piecewise(x, y, breaks=breaks, degree=0)
        return fit.params, fit.predict(grid), fit.residuals(x, y), failed.slope, steps.coefficients

    expected, lazy = read_results(Y), read_results(da.from_array(Y, (3, 8)))
    for array in (x, weights, origin, breaks, grid, value):
        array *= 10
    where[:], grid.mask[:] = False, True
    for result, expected_result in zip(dask.compute(*lazy), expected, strict=True):
        assert_allclose(result, expected_result)


def test_lazy_dates_and_data_with_empty_chunks():
    chunks = ((0, 3), (3, 0, 5))
    dates = da.from_array(np.tile(DAYS, (3, 1)), chunks)
    for x in (dates, dates[0]):
        fit = fit_line(x, da.from_array(Y, chunks), unit="D")
        assert_allclose(fit.params, PARAMS)
        assert_allclose(fit.predict(x), CURVES)


class LinearTransform(xr.indexes.CoordinateTransform):
    def __init__(self, dim, size):
        super().__init__([dim], {dim: size})

    def forward(self, positions):
        return {dim: 1.0 * positions[dim] for dim in self.dims}

    def equals(self, other, exclude=None):
        return self.dim_size == other.dim_size


def add_transform_indexes(array):
    for dim, size in array.sizes.items():
        index = xr.indexes.CoordinateTransformIndex(LinearTransform(dim, size))
        array = array.assign_coords(xr.Coordinates.from_xindex(index))
    return array


def add_range_indexes(array):
    for dim, size in array.sizes.items():
        index = xr.indexes.RangeIndex.arange(0.0, size, dim=dim)
        array = array.assign_coords(xr.Coordinates.from_xindex(index))
    return array


def add_point_index(array):
    array = array.assign_coords(t=X, east=("id", X[:3]), north=("id", W[:3]))
    return array.set_xindex(["east", "north"], xr.indexes.NDPointIndex)


@pytest.mark.parametrize("add_indexes", [add_transform_indexes, add_range_indexes, add_point_index])
def test_indexes_that_are_not_from_pandas(add_indexes, tmp_path):
    cube = add_indexes(xr.DataArray(Y, dims=("id", "t")))
    fit = fit_line("t", cube, weights=xr.ones_like(cube))
    assert_same(fit.slope, cube.isel(t=0, drop=True).copy(data=PARAMS[:, 0]))
    assert_same(fit.predict(cube.t), cube.copy(data=CURVES))
    assert_same(fit.residuals(cube.t, cube), cube.copy(data=Y - CURVES))
    assert_allclose(fit[[2, 0]].params, PARAMS[[2, 0]])
    assert_allclose(fit[1].predict(X), CURVES[1])
    assert_allclose(fit.to_pandas()["slope"], PARAMS[:, 0])
    assert jax.tree.structure(fit) == jax.tree.structure(fit_line("t", cube))
    fit.to_xarray().to_netcdf(tmp_path / "fit.nc", engine="netcdf4")
    assert_allclose(xr.load_dataset(tmp_path / "fit.nc", engine="netcdf4").slope, PARAMS[:, 0])


def test_a_point_index_in_another_order_is_rejected():
    cube = add_point_index(xr.DataArray(Y, dims=("id", "t")))
    reversed_cube = cube.drop_indexes(["east", "north"])[::-1]
    weights = reversed_cube.set_xindex(["east", "north"], xr.indexes.NDPointIndex)
    with pytest.raises(ValueError, match="of weights differs from that of y"):
        fit_line("t", cube, weights=weights)


@pytest.mark.slow
def test_a_cluster_of_two_processes():
    cube = CUBE.chunk(lon=1)
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=quiet
    )
    with cluster, Client(cluster) as client:
        fit = fit_line(cube.time, cube, unit="D").persist()
        assert_same(fit.to_xarray().compute().slope, SLOPES)
        assert all(client.has_what().values())
        ours = fit_curve(lambda t, a, b: a * t + b, cube.step, CUBE.chunk(), [1, 0]).values["a"]
        assert_same(ours.compute(), SLOPES)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fit_line(X, CUBE, axis="day"), ValueError, "'day' is not among"),
        (lambda: fit_line("day", CUBE), ValueError, "'day' is not among"),
        (lambda: fit_line(X[:3], CUBE[:3]), ValueError, "axis='time'"),
        (lambda: fit_line(CUBE, CUBE), ValueError, "Name it"),
        (lambda: fit_line(CUBE.step.rename(time="t"), CUBE, axis=0), ValueError, "dimensions"),
        (lambda: fit_line(CUBE.step[1:], CUBE), ValueError, "x can't be aligned"),
        (lambda: fit_line(X, CUBE.to_dataset(name="t2m")), TypeError, "Dataset.*'t2m'"),
        (lambda: fit_line(X[1:], da.from_array(Y)), ValueError, "x has shape"),
        (lambda: fit_line(X, da.from_array(X), by=X), TypeError, "Compute it first"),
    ],
)
def test_mistakes_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
