"""Gaps, nested columns and unsupported objects, in every argument and container."""

import uuid
from collections import deque

import dask.array as da
import dask.dataframe as dd
import jax
import jax.numpy as jnp
import netCDF4
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
import zarr
from batch import CURVES, PARAMS, W, X, Y, lines
from numpy.testing import assert_allclose, assert_array_equal

from jaxfit import Status, fit_curve, fit_line, fit_piecewise, fit_regression

FILL = -9999
GAPS = X == 5
COUNTS = np.round(10 * Y[0]).astype(int)
GAPPED_Y = np.where(GAPS, np.nan, Y)


def mask_gaps(values):
    gaps = np.broadcast_to(GAPS, values.shape)
    return np.ma.masked_array(np.where(gaps, FILL, values), gaps)


def create_netcdf_variable(values):
    dataset = netCDF4.Dataset(f"{uuid.uuid4()}.nc", "w", diskless=True)
    dims = [dataset.createDimension(f"dim_{i}", size) for i, size in enumerate(values.shape)]
    variable = dataset.createVariable("values", values.dtype, dims, fill_value=FILL)
    variable[...] = values
    return variable


def convert_to_items(values):
    return [None if item is np.ma.masked else item.item() for item in values]


CONTAINERS = {
    "masked": lambda values: values,
    "masked_items": list,
    "masked_objects": lambda values: values.astype(object),
    "deque": deque,
    "dask": lambda values: da.from_array(values, 3),
    "netcdf": create_netcdf_variable,
    "zarr": lambda values: zarr.create_array({}, data=values.data, fill_value=FILL),
    "undecoded_xarray": lambda values: xr.DataArray(values.data, attrs={"_FillValue": FILL}),
    "categorical": lambda values: pd.Series(convert_to_items(values), dtype="category"),
    "sparse": lambda values: pd.Series(convert_to_items(values)).astype("Sparse[float]"),
    "polars": lambda values: pl.Series(convert_to_items(values)),
    "arrow": lambda values: pa.array(convert_to_items(values)),
    "arrow_dictionary": lambda values: pa.chunked_array(
        [pa.array(convert_to_items(values)).dictionary_encode()]
    ),
}
each_container = pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)


@each_container
@pytest.mark.parametrize("dtype", [int, float])
def test_gaps_in_every_argument(convert, dtype):
    x, y, weights = (convert(mask_gaps(a.astype(dtype))) for a in (X, COUNTS, W))
    assert_allclose(fit_line(x, Y).params, lines(X, GAPPED_Y))
    assert_allclose(fit_line(X, Y, weights=weights).params, lines(X, GAPPED_Y, W))
    assert_allclose(fit_line(X, Y, sigma=weights).params, lines(X, GAPPED_Y, W**-2))
    assert_allclose(fit_line(X, [y] * 3).params[:1], lines(X, np.where(GAPS, np.nan, COUNTS)))
    fit = fit_line(X, Y)
    assert_allclose(fit.predict(x), np.where(GAPS, np.nan, CURVES))
    assert_allclose(fit.residuals(X, y), np.where(GAPS, np.nan, COUNTS - CURVES))
    assert_array_equal(np.isnan(fit.interval(X, kind="prediction", sigma=weights)[0][0]), GAPS)


@each_container
def test_gaps_with_keys(convert):
    x, y = np.tile(X, 3), Y.ravel()
    keys = np.repeat([4, 5, 6], 8)
    masked_x, masked_keys = (convert(mask_gaps(a.reshape(3, 8)).ravel()) for a in (x, keys))
    for x_argument, by in [(masked_x, keys), (x, masked_keys)]:
        fit = fit_line(x_argument, y, by=by)
        assert list(fit.labels) == [4, 5, 6]
        assert_allclose(fit.params, lines(X, GAPPED_Y))
        curves = np.where(GAPS, np.nan, lines(X, GAPPED_Y) @ [X, X**0])
        assert_allclose(fit.predict(x_argument, by=by), curves.ravel())


@each_container
def test_gaps_in_ragged_rows(convert):
    x = [convert(mask_gaps(X)), X[:4]]
    assert_allclose(fit_line(x, [Y[0], Y[2, :4]]).params[:1], lines(X, GAPPED_Y[0]))


@each_container
def test_gaps_in_a_tuple_of_variables(convert):
    def plane(x, a, b):
        return a * x[0] + b * x[1]

    fit = fit_curve(plane, (convert(mask_gaps(X.astype(int))), np.ones((3, 8))), Y, [1, 1])
    assert_allclose(fit.params, lines(X, GAPPED_Y), rtol=1e-6)


@each_container
def test_a_gap_in_a_value_for_each_series(convert):
    values = convert(np.ma.masked_array([0, FILL, 0], [False, True, False]))
    assert_allclose(fit_line(X, Y, origin=values).intercept, PARAMS[:, 1] * [1, np.nan, 1])
    assert_array_equal(fit_line(X, np.nan * Y).filled(values).slope, [0, np.nan, 0])


@pytest.mark.parametrize("dtype", [int, float])
def test_a_masked_row_beside_a_jax_row(dtype):
    row, expected = mask_gaps(COUNTS.astype(dtype)), lines(X, np.where(GAPS, np.nan, COUNTS))
    assert_allclose(fit_line(X, [row, jnp.ones(8)]).params[:1], expected, rtol=1e-5)
    assert_allclose(fit_line([X, X[:5]], [row, jnp.ones(5)]).params[:1], expected, rtol=1e-5)
    where = [np.ma.masked_array(np.ones(8, bool), GAPS), jnp.ones(8, bool), jnp.ones(8, bool)]
    assert_array_equal(fit_line(X, Y, where=where).count, [7, 7, 8])


def test_gaps_under_jit():
    x = zarr.create_array({}, data=mask_gaps(np.tile(X, (3, 1)).astype(int)).data, fill_value=FILL)
    params = jax.jit(lambda y: fit_line(x, [mask_gaps(Y[0]), y[1], y[2]]).params)(Y)
    assert_allclose(params, lines(X, GAPPED_Y), rtol=1e-4)


def test_a_gap_among_jax_scalars():
    y = [None if gap else jnp.float32(value) for value, gap in zip(Y[0], GAPS, strict=True)]
    assert_allclose(fit_line(X, y).params, lines(X, GAPPED_Y)[0], rtol=1e-5)


def test_a_packed_netcdf_variable():
    variable = create_netcdf_variable(mask_gaps(np.tile(COUNTS, (3, 1))))
    variable.scale_factor, variable.add_offset = 0.5, 3.0
    expected = lines(X, np.where(GAPS, np.nan, 0.5 * COUNTS + 3))
    assert_allclose(fit_line(X, variable).params[:1], expected)


@pytest.mark.parametrize("other_dtype", ["i8", "u1", "f4", "f8", "Int64", bool])
@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical(convert_to_items(mask_gaps(COUNTS))),
        pd.arrays.SparseArray(np.where(GAPS, np.nan, COUNTS), dtype=pd.SparseDtype(int, np.nan)),
        pd.array(convert_to_items(mask_gaps(COUNTS)), "Int16"),
    ],
    ids=["categorical", "sparse", "nullable"],
)
def test_a_gap_in_a_table_of_mixed_integers(column, other_dtype):
    other = pd.Series(X).astype(other_dtype)
    table = pd.DataFrame({"a": other, "b": column, "c": other})
    assert_allclose(fit_line(X, table).params.iloc[1:2], lines(X, np.where(GAPS, np.nan, COUNTS)))


def test_a_gap_does_not_round_integer_timestamps():
    ticks = convert_to_items(mask_gaps(1_700_000_000_123_456_789 + np.arange(8)))
    categorical = pd.Series(ticks, dtype="Int64").astype("category")
    for x in (categorical, pa.array(ticks), [np.nan if tick is None else tick for tick in ticks]):
        assert_allclose(fit_line(x, Y).slope, lines(X, GAPPED_Y)[:, 0])


def test_an_arrow_table_has_a_series_in_each_column():
    fit = fit_line(X, pa.table(dict(zip("abc", Y, strict=True))))
    assert_allclose(fit.params, PARAMS)
    assert list(fit.labels) == ["a", "b", "c"]


NESTED = {
    "polars": lambda rows: pl.Series("values", rows),
    "arrow": pa.array,
    "pandas": pd.Series,
    "pandas_arrow": lambda rows: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(rows))),
}
each_nested_type = pytest.mark.parametrize("convert", NESTED.values(), ids=NESTED)


@pytest.mark.parametrize(
    "convert",
    [*NESTED.values(), lambda rows: pl.Series(rows, dtype=pl.Array(pl.Float64, 8))],
    ids=[*NESTED, "polars_array"],
)
def test_each_row_of_a_nested_column_is_a_series(convert):
    x, y = convert([X.tolist()] * 3), convert(Y.tolist())
    for fit in (fit_line(X, y), fit_line(x, y), fit_line(x, Y), fit_line(x, pd.DataFrame(Y.T))):
        assert_allclose(fit.params, PARAMS)
    fit = fit_line(x, y)
    assert_allclose(fit.residuals(x, y), Y - CURVES)
    assert_allclose(fit.predict(x), CURVES)
    fit = fit_regression(x, y)
    assert_allclose(fit.params, PARAMS)
    assert_allclose(fit.predict(x), CURVES)
    with_null = fit_line(X, convert([Y[0].tolist(), None, Y[2].tolist()]))
    assert_allclose(with_null.params, PARAMS * [[1], [np.nan], [1]])


@each_nested_type
def test_nested_rows_of_unequal_length(convert):
    x = convert([None, list(range(8)), [], [0, 1, None, 3]])
    y = convert([None, Y[0].tolist(), [], [1.0, 3.0, 100.0, 7.0]])
    for fit in (fit_line(x, y), fit_regression(x, y)):
        assert_allclose(np.asarray(fit.params)[[1, 3]], [PARAMS[0], [2, 1]])
        assert_array_equal(np.asarray(fit.status)[[0, 2]], Status.TOO_FEW_POINTS)
        assert_allclose(fit.residuals(x, y)[3], [0, 0, np.nan, 0], atol=1e-12)


@pytest.mark.parametrize("row_count", [24, 21])
def test_aggregated_groups_equal_by(row_count):
    table = pd.DataFrame({"key": np.repeat(list("abc"), 8), "x": np.tile(X, 3), "y": Y.ravel()})
    table = table.assign(x=table.x + table.index // 8)[:row_count]
    expected = fit_line(table.x, table.y, by=table.key).params
    lists = table.groupby("key").agg(list)
    pd.testing.assert_frame_equal(fit_line(lists.x[::-1], lists.y).params, expected)
    groups = pl.from_pandas(table).group_by("key", maintain_order=True)
    lists = groups.agg("x", "y", predictors=pl.struct("x"))
    assert_allclose(fit_line(lists["x"], lists["y"]).params, expected)
    fit = fit_regression(lists["predictors"], lists["y"])
    assert_allclose(fit.params, expected)
    assert fit.param_names == ("x", "intercept")


@each_nested_type
def test_nested_predictors_and_breaks(convert):
    predictors = convert(np.c_[X**2, X].tolist())
    fit = fit_regression(predictors, Y[0])
    assert_allclose(fit.params, np.polyfit(X, Y[0], 2))
    assert_allclose(fit.predict(predictors), np.polyval(fit.params, X))
    fit = fit_piecewise(X, Y, breaks=convert([[3.0], [4.0], [5.0]]), degree=0)
    assert_array_equal(fit.breaks, [[3], [4], [5]])


LONG = pd.DataFrame({"key": [0] * 8, "y": Y[0]})
DATES = pd.date_range("2026-01-01", periods=8)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pl.from_pandas(LONG).lazy(), r"polars LazyFrame.*\.collect\(\)"),
        (pl.from_pandas(LONG).group_by("key"), "polars GroupBy.*by="),
        (pl.col("y"), r"polars Expr.*table\['y'\]"),
        (LONG.groupby("key"), "pandas DataFrameGroupBy.*by="),
        (LONG.groupby("key").y, "pandas SeriesGroupBy.*by="),
        (LONG.y.rolling(2), r"pandas Rolling.*\.mean\(\)"),
        (xr.DataArray(X, {"t": X}).groupby("t"), "xarray DataArrayGroupBy.*by="),
        (dd.from_pandas(LONG), r"dask DataFrame.*\.compute\(\)"),
        (zarr.group(), "zarr Group.*xarray.open_zarr"),
        ({"a": X}, "dict.*pandas"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_unsupported_objects_name_the_fix(data, message):
    fit = fit_line(X, Y)
    for name, call in [
        ("x", lambda: fit_line(data, Y)),
        ("y", lambda: fit_line(X, data)),
        ("weights", lambda: fit_line(X, Y, weights=data)),
        ("origin", lambda: fit_line(X, Y, origin=data)),
        ("by", lambda: fit_line(X, X, by=data)),
        ("predictors", lambda: fit_regression(data, Y)),
        ("breaks", lambda: fit_piecewise(X, Y, breaks=data)),
        ("x", lambda: fit_line(data, xr.DataArray(Y))),
        ("x", lambda: fit.predict(data)),
        ("y", lambda: fit.residuals(X, data)),
    ]:
        with pytest.raises(TypeError, match=f"{name} is a {message}"):
            call()


@pytest.mark.parametrize(
    "predictors",
    [
        DATES,
        DATES.to_numpy()[:, None],
        DATES - DATES[0],
        pd.DataFrame({"day": DATES}),
        pd.DataFrame({"x": X, "day": DATES}),
        pd.DataFrame({"x": X, "day": DATES}).to_numpy(),
        pl.DataFrame({"x": X, "day": DATES.to_numpy()}),
        xr.Dataset({"x": ("t", X), "day": ("t", DATES)}),
        list(zip(X, DATES.to_numpy(), strict=True)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_dates_as_predictors_name_the_fix(predictors):
    with pytest.raises(TypeError, match=r"predictors.*dates - dates.min\(\)"):
        fit_regression(predictors, Y)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fit_line(X, pl.DataFrame({"a": Y})), TypeError, r"table\['a'\]"),
        (lambda: fit_line(X, pd.DataFrame({"a": list(Y)})), TypeError, r"table\['a'\]"),
        (lambda: fit_line(X, pl.Series(Y), axis=0), ValueError, "leave out axis=0"),
        (lambda: fit_line(X, pl.Series(Y), by=[1, 2, 3]), ValueError, "list for each series"),
        (lambda: fit_line([np.timedelta64(1, "D"), 2], [1, 2]), TypeError, "only numbers or"),
        (lambda: fit_line([[0, 1], 2], [1, 2]), ValueError, "x mixes shapes"),
    ],
)
def test_ambiguous_input_is_rejected(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_text_attribute_is_no_fill_value():
    y = xr.DataArray([1.0, 3, 5], attrs={"missing_value": "none"})
    assert_allclose(fit_line([0, 1, 2], y).slope, 2)
