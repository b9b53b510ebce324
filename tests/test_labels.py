"""Labels keep their names and types, and each fit owns its own."""

import datetime as dt
import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from batch import CURVES, PARAMS, W, X, Y
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_index_equal

from jaxfit import fit_line, fit_regression, select

LONG = pd.DataFrame(
    {
        "row": np.repeat([0, 0, 1], 8),
        "col": np.repeat([0, 1, 0], 8),
        "x": np.tile(X, 3),
        "y": Y.ravel(),
    }
)
KEY_TABLES = {
    "pandas": lambda keys: keys,
    "columns": lambda keys: [keys[name] for name in keys],
    "multi_index": pd.MultiIndex.from_frame,
    "polars": pl.from_pandas,
    "polars_columns": lambda keys: list(pl.from_pandas(keys)),
    "polars_struct": lambda keys: pl.from_pandas(keys).to_struct(),
    "arrow": pa.table,
    "records": lambda keys: keys.to_records(index=False),
    "named_tuples": lambda keys: list(keys.itertuples(index=False)),
    "xarray": lambda keys: [keys[name].to_xarray() for name in keys],
}
each_key_table = pytest.mark.parametrize("convert", KEY_TABLES.values(), ids=KEY_TABLES)


@each_key_table
def test_keys_are_matched_by_name(convert):
    fit = fit_line(LONG.x, LONG.y, by=convert(LONG[["row", "col"]]))
    assert fit.slope.index.names == fit.to_pandas().index.names == ["row", "col"]
    for convert_query in KEY_TABLES.values():
        by = convert_query(LONG[["col", "row"]])
        assert_allclose(fit.predict(LONG.x, by=by), CURVES.ravel())
    restored, by = pickle.loads(pickle.dumps(fit))[::-1], convert(LONG[["col", "row"]])
    assert_allclose(restored.residuals(LONG.x, LONG.y, by=by), (Y - CURVES).ravel())


@each_key_table
def test_keys_with_other_names_pair_by_position(convert):
    fit = fit_line(LONG.x, LONG.y, by=convert(LONG[["row", "col"]]))
    renamed = LONG[["row", "col"]].set_axis(["i", "j"], axis=1)
    assert_allclose(fit.predict(LONG.x, by=convert(renamed)), CURVES.ravel())
    with pytest.raises(ValueError, match="can't be matched by name"):
        fit.predict(LONG.x, by=convert(renamed.set_axis(["col", "j"], axis=1)))
    for names in (["row"], ["row", "col", "x"]):
        with pytest.raises(ValueError, match="none of the keys"):
            fit.predict(LONG.x, by=convert(LONG[names]))


@each_key_table
def test_index_levels_are_matched_by_name(convert):
    origin = pd.Series([0.0, 1, 2], pd.MultiIndex.from_frame(LONG[["row", "col"]][::8]))
    by, swapped = convert(LONG[["row", "col"]]), convert(LONG[["col", "row"]])
    fit = fit_line(LONG.x, LONG.y, by=by, origin=origin.swaplevel().sort_index())
    assert_array_equal(fit.origin, origin)
    assert_array_equal(fit.loc[origin.index.swaplevel()].origin, origin)
    with pytest.raises(ValueError, match="different labels"):
        select([fit, fit_line(LONG.x, LONG.y, by=swapped)])


def test_a_list_of_series_is_aligned_with_a_table():
    table, x = pd.DataFrame(Y), [pd.Series(X)[::-1], pd.Series(X), X]
    fit = fit_line(x, table, axis="columns")
    assert_allclose(fit.params, PARAMS)
    assert_allclose(fit.residuals(x, table), Y - CURVES)


@pytest.mark.parametrize(
    "mask",
    [
        np.ma.masked_array([True, True, False], [False, True, False]),
        pd.Series([False, None, True], [2, 1, 0], "boolean"),
        pl.Series([True, None, False]),
    ],
)
def test_a_gap_in_a_mask_selects_nothing(mask):
    assert list(fit_line(X, pd.DataFrame(Y.T))[mask].labels) == [0]


def test_a_list_of_predictor_tables_is_matched_by_name():
    table = pd.DataFrame({"square": X**2, "x": X})
    fit = fit_regression([table, table[["x", "square"]]], [Y[0], Y[2]])
    assert fit.param_names == ("square", "x", "intercept")
    assert_allclose(fit.params, np.polyfit(X, Y[[0, 2]].T, 2).T)
    assert_allclose(fit.predict([table[["x", "square"]], table]), fit.params @ [X**2, X, X**0])


@pytest.mark.parametrize("convert", [np.asarray, np.ma.masked_array, list, pl.Series, pa.array])
@pytest.mark.parametrize("dtype", ["M8[ns]", "m8[ns]"])
def test_nanosecond_keys_stay_times(convert, dtype):
    times = (1_767_225_600_000_000_001 + LONG.col.to_numpy()).view(dtype)
    column = convert(times) if convert is not list else list(times)
    by = [LONG.row.to_numpy(), column]
    fit = fit_line(LONG.x.to_numpy(), Y.ravel(), by=by)
    assert [type(label[1]) for label in fit.labels] == [type(times[0])] * 3
    assert list(fit.to_pandas().index.get_level_values(1)) == list(pd.Index(times[::8]))
    assert_allclose(fit.loc[0, times[8]].params, PARAMS[1])
    assert_allclose(fit.loc[0, pd.Index(times)[8]].params, PARAMS[1])
    assert_allclose(fit.predict(LONG.x, by=[LONG.row, pd.Series(times)]), CURVES.ravel())


@pytest.mark.parametrize("unit", ["D", "s", "ns"])
def test_date_keys_match_in_any_resolution(unit):
    days, row = np.datetime64("2026-01-01") + LONG.col.to_numpy("m8[D]"), LONG.row.to_numpy()
    fit = fit_line(LONG.x.to_numpy(), Y.ravel(), by=[row, days.astype(f"M8[{unit}]")])
    for other in (days, days.astype("M8[us]"), days.astype("M8[ns]"), days.tolist()):
        assert_allclose(fit.predict(LONG.x, by=[row, other]), CURVES.ravel())
    assert_allclose(fit.loc[0, dt.date(2026, 1, 2)].params, PARAMS[1])


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.array, list])
def test_zoned_keys_keep_their_zone(convert):
    days = pd.Series(pd.date_range("2026-01-01", periods=3, tz="Asia/Tokyo").repeat(8))
    fit = fit_line(LONG.x, LONG.y, by=convert(days))
    assert fit.slope.index[0].isoformat() == "2026-01-01T00:00:00+09:00"
    assert_allclose(fit.predict(LONG.x, by=days), CURVES.ravel())
    with pytest.raises(ValueError, match="none of the keys"):
        fit.predict(LONG.x, by=convert(days.dt.tz_convert(None)))


@pytest.mark.parametrize("convert", [np.asarray, pd.Series, xr.DataArray])
@pytest.mark.parametrize("dtype", [">i4", ">u2", ">f8", ">f2", "f2", ">M8[s]", jax.numpy.bfloat16])
def test_keys_of_any_dtype(convert, dtype):
    keys = np.repeat([3, 50, 200], 8).astype(dtype)
    for by in (convert(keys), [convert(keys), LONG.row]):
        fit = fit_line(LONG.x, LONG.y, by=by)
        assert_allclose(fit.slope.sort_index(), PARAMS[:, 0])
        assert_allclose(fit.to_xarray().slope, PARAMS[:, 0])
        assert_allclose(fit.predict(LONG.x, by=by), CURVES.ravel())


@pytest.mark.parametrize("dtype", [">i4", ">f8", "f2"])
def test_x_of_any_dtype_labels_predictions(dtype):
    predicted = fit_line(X, pd.DataFrame(Y.T)).predict(X.astype(dtype))
    assert_allclose(predicted.loc[[3, 1]], CURVES.T[[3, 1]])


def test_a_big_endian_index_is_aligned():
    index = pd.Index(X.astype(">i4"))
    assert_allclose(fit_line(pd.Series(X, index)[::-1], pd.DataFrame(Y.T, index)).params, PARAMS)


DAYS = pd.date_range("2026-01-01", periods=3, tz="UTC")
PAIRS = pd.MultiIndex.from_tuples([(0, 0), (0, 1), (1, 0)], names=["a", "b"])


def test_jit_returns_each_fit_with_its_own_index():
    identity = jax.jit(lambda fit: fit)
    for index in [
        pd.Index([0, 1, 2], name="a"),
        pd.Index([0, 1, 2], name="b"),
        pd.Index([0.0, 1, 2], name="b"),
        pd.CategoricalIndex([0, 1, 2], name="b"),
        pd.CategoricalIndex([0, 1, 2], [2, 1, 0], name="b"),
        DAYS,
        DAYS.tz_convert("Asia/Tokyo"),
        PAIRS,
        PAIRS.set_names(["c", "d"]),
    ]:
        fit = identity(fit_line(X, pd.DataFrame(Y.T, columns=index)))
        assert_index_equal(fit.slope.index, index, exact=True)


def test_jit_returns_each_fit_with_its_own_coordinates():
    identity = jax.jit(lambda fit: fit)
    for units, dtype in [("m", int), ("km", int), ("km", float)]:
        depth = xr.Variable("depth", np.arange(3, dtype=dtype), {"units": units})
        fit = identity(fit_line(X, xr.DataArray(Y, {"depth": depth}, ("depth", "t"))))
        assert (fit.slope.depth.units, fit.slope.depth.dtype) == (units, dtype)


@pytest.mark.parametrize("columns", [pd.Index(list("abc"), name="a"), PAIRS])
def test_renaming_an_index_affects_nothing_else(columns):
    table = pd.DataFrame(Y.T, pd.Index(X, name="t"), columns.copy())
    fit, other_names = fit_line(table.index, table), ["y", "z"][: columns.nlevels]
    predicted, residuals = fit.predict(table.index), fit.residuals(table.index, table)
    for index in (fit.slope.index, fit.params.index, fit.labels, fit.to_pandas().index):
        index.names = other_names
    for result in (predicted, residuals):
        result.columns.names, result.index.name = other_names, "z"
    assert (table.index.name, table.columns.names) == ("t", columns.names)
    table.columns.names = other_names
    assert fit.slope.index.names == columns.names


def test_a_prediction_does_not_share_its_index_with_x():
    x = X.copy()
    predicted = fit_line(X, pd.DataFrame(Y.T)).predict(x)
    x *= 10
    assert_array_equal(predicted.index, X)


def test_writing_to_a_coordinate_affects_nothing_else():
    coords = {"a": [1, 2, 3], "b": [0], "t": X, "area": ("a", W[:3].copy())}
    cube = xr.DataArray(Y[:, None], coords, ("a", "b", "t"))
    fit = fit_line("t", cube)
    for result in (fit.slope, fit.residuals(cube.t, cube), fit.predict(X), fit.to_xarray()):
        result.area.values[:] = -1
        result.a.attrs["units"] = "m"
    fit.labels["a"].name = "z"
    assert_array_equal(cube.area, W[:3])
    cube.area.values[:] = -2
    assert_array_equal(fit.slope.area, W[:3])
    assert fit.slope.a.attrs == cube.a.attrs == {}
    assert fit.labels["a"].name == cube.indexes["a"].name == "a"
