"""Long tables, with one fit for each key."""

import tracemalloc

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from batch import CURVES, PARAMS, W, X, Y, lines
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal, assert_series_equal

from jaxfit import Status, fit_line, fit_regression

LONG = pd.DataFrame(
    {
        "sensor": np.repeat(["a", "b", "c"], 8),
        "site": np.repeat([7, 7, 10**12], 8),
        "x": np.tile(X, 3),
        "y": Y.ravel(),
        "w": np.tile(W, 3),
        "curve": CURVES.ravel(),
    }
).sample(frac=1, random_state=0)
FIT = fit_line(LONG.x, LONG.y, by=LONG.sensor)


def test_one_fit_for_each_key():
    keys = pd.Index(["a", "b", "c"], name="sensor")
    assert_frame_equal(FIT.params, pd.DataFrame(PARAMS, keys, ["slope", "intercept"]))
    assert list(FIT.labels) == list(FIT.to_pandas().index) == ["a", "b", "c"]
    assert FIT.loc["b"].count == 7


def test_columns_are_aligned():
    other = LONG.sort_index()
    origin = pd.Series({"c": 2, "b": 1, "a": 0})
    fit = fit_line(other.x, LONG.y, by=other.sensor, weights=other.w, origin=origin)
    assert_allclose(fit.params, lines(X - [[0], [1], [2]], Y, W))


CODES = LONG.sensor.map({"a": -3, "b": 0, "c": 2})
DATES = pd.Timestamp("2024-01-01") + pd.to_timedelta(CODES, "D")


@pytest.mark.parametrize("column", [LONG.sensor, CODES, CODES * 10**12, CODES / 2, DATES])
@pytest.mark.parametrize(
    "convert",
    [list, np.asarray, lambda c: np.array(list(c)), pd.Categorical, pd.Index, pl.from_pandas],
)
def test_kinds_of_key(column, convert):
    fit = fit_line(LONG.x.to_numpy(), LONG.y.to_numpy(), by=convert(column))
    assert type(fit.params) is np.ndarray
    assert_allclose(fit.params, PARAMS)
    assert list(pd.Index(list(fit.labels))) == sorted(set(column))
    assert_allclose(fit.loc[column.max()].params, PARAMS[2])
    assert_allclose(fit.predict(LONG.x, by=column), LONG.curve)


@pytest.mark.parametrize("convert", [list, np.asarray, pd.Series, pl.from_pandas])
@pytest.mark.parametrize("column", [LONG.sensor, CODES])
def test_a_row_with_no_key_is_left_out(column, convert):
    by = convert(column.where(LONG.sensor != "b"))
    fit = fit_line(LONG.x, LONG.y, by=by)
    assert_allclose(fit.params, PARAMS[::2])
    assert_allclose(fit.predict(LONG.x, by=by), LONG.curve.where(LONG.sensor != "b"))


@pytest.mark.parametrize(
    "by",
    [
        [LONG.site, LONG.sensor],
        LONG[["site", "sensor"]],
        [LONG.site.to_numpy(), list(LONG.sensor)],
        list(zip(LONG.site, LONG.sensor, strict=True)),
        pl.from_pandas(LONG[["site", "sensor"]]),
    ],
    ids=lambda by: type(by).__name__,
)
def test_several_keys(by):
    fit = fit_line(LONG.x, LONG.y, by=by)
    assert list(fit.labels) == list(fit.slope.index) == [(7, "a"), (7, "b"), (10**12, "c")]
    assert_allclose(fit.loc[7, "b"].params, PARAMS[1])
    assert_allclose(fit.predict(LONG.x, by=by), LONG.curve)
    assert_allclose(fit.to_xarray().slope, PARAMS[:, 0])


def test_several_columns():
    y = pd.DataFrame({"up": LONG.y, "down": -LONG.y})
    fit = fit_line(LONG.x, y, by=LONG.sensor, origin=pd.Series({"b": 0, "c": 0, "a": 0}))
    assert_frame_equal(fit.slope, pd.DataFrame({"up": FIT.slope, "down": -FIT.slope}))
    assert list(fit.labels) == ["a", "b", "c"]
    assert fit.loc["b", "down"].slope == fit.to_pandas().loc[("b", "down"), "slope"]
    assert fit.predict(X).shape == (3, 2, 8)
    expected = pd.DataFrame({"down": LONG.curve - LONG.y, "up": LONG.y - LONG.curve})
    assert_frame_equal(fit.residuals(LONG.x, y[["down", "up"]], by=LONG.sensor), expected)
    assert list(fit[fit.slope > 0].labels) == [("a", "up"), ("b", "down"), ("c", "up")]


def test_predictions():
    assert_frame_equal(FIT.predict(X), pd.DataFrame(CURVES, FIT.labels, X))
    assert_series_equal(FIT.predict(LONG.x, by=LONG.sensor[::-1]), LONG.curve.rename(None))
    residuals = FIT.residuals(LONG.x, LONG.y, by=LONG.sensor)
    assert_series_equal(residuals, (LONG.y - LONG.curve).rename("y"))
    lower, _ = FIT.interval([1.0, 2.0, 3.0], by=["c", "new", "a"])
    assert_allclose(lower, [FIT.interval(1.0)[0]["c"], np.nan, FIT.interval(3.0)[0]["a"]])


def test_regression():
    fit = fit_regression(LONG[["x"]], LONG.y, by=LONG.sensor)
    assert_allclose(fit.params, PARAMS)
    assert_allclose(fit.predict(LONG[["w", "x"]], by=LONG.sensor), LONG.curve)


def test_polars_dates():
    table = pl.from_pandas(LONG).with_columns(
        day=pl.datetime(2024, 1, 1, time_zone="Asia/Tokyo") + pl.duration(days="x")
    )
    assert_allclose(fit_line(table["day"], table["y"], by=table["sensor"], unit="D").params, PARAMS)


def test_gradients_reach_each_row():
    def slopes(y):
        return fit_line(LONG.x.to_numpy() + 1.7e9, y, by=LONG.sensor).slope.sum()

    gradient = jax.grad(slopes)(LONG.curve.to_numpy("f4"))
    assert_allclose(gradient, (LONG.x - 3.5) / 42, atol=1e-6)


def test_an_empty_table():
    fit = fit_line(LONG.x[:0], LONG.y[:0], by=LONG.sensor[:0])
    assert fit.params.shape == (0, 2)


def test_memory_follows_the_rows():
    lengths = np.append(np.full(3000, 20), 20_000)
    by = np.repeat(np.arange(len(lengths)), lengths)
    x = 1.7e9 + np.arange(len(by))
    y = by * (x - 1.7e9)

    def work():
        fit = fit_line(x, y, by=by)
        jax.eval_shape(lambda y: fit_line(x, y, by=by), y)
        return fit, fit.residuals(x, y, by=by)

    work()
    tracemalloc.start()
    fit, residuals = work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(fit.slope, np.arange(len(lengths)))
    assert_allclose(residuals, 0, atol=1e-6)
    assert peak < len(lengths) * lengths.max() * 8 / 10


def test_gapminder(data):
    table = pd.read_csv(data / "gapminder_unfiltered.csv")
    fit = fit_line(table.year, table.lifeExp, by=table.country)
    groups = table.groupby("country")
    assert_array_equal(fit.status == Status.TOO_FEW_POINTS, groups.size() < 2)
    expected = {key: np.polyfit(g.year, g.lifeExp, 1)[0] for key, g in groups if len(g) > 1}
    assert fit.slope.dropna().to_dict() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fit_line(LONG.x, LONG.y, by="sensor"), ValueError, "column itself"),
        (lambda: fit_line(LONG.x, LONG.y, by=[1, 2]), ValueError, "each of the 24 rows"),
        (lambda: fit_line(LONG.x, LONG.y, by=LONG.sensor[1:]), ValueError, "by can't be aligned"),
        (lambda: fit_line(X, LONG.y, by=LONG.sensor), ValueError, "x has shape"),
        (lambda: fit_line([0, 1], [0, 1], by=[1, "1"]), TypeError, "can't be sorted"),
        (lambda: fit_line(LONG.x, LONG.y, by=CODES + 3, origin=LONG.x), ValueError, "each row"),
        (lambda: jax.jit(lambda by: fit_line(X, X, by=by))(X), TypeError, "can't be traced"),
        (lambda: fit_line(X, Y).predict(X, by=X), ValueError, "made with by="),
        (lambda: FIT.residuals(LONG.x, LONG.y), ValueError, "Give it again"),
        (lambda: FIT.predict(LONG.x, by=CODES), ValueError, "none of the keys"),
    ],
)
def test_mistakes_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
