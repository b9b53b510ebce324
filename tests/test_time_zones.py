"""Time zones and date text, in every container of dates."""

import datetime as dt
import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from batch import CURVES, PARAMS, X, Y
from numpy.testing import assert_allclose

from jaxfit import fit_line, fit_piecewise

NAIVE = pd.date_range("2026-01-01", periods=8)
TOKYO = NAIVE.tz_localize("Asia/Tokyo")
TABLE = pd.DataFrame(Y.T, columns=list("abc"))

CONTAINERS = {
    "index": lambda dates: dates,
    "series": pd.Series,
    "extension": lambda dates: dates.array,
    "timestamps": list,
    "datetimes": lambda dates: list(dates.to_pydatetime()),
    "object_array": lambda dates: dates.to_pydatetime(),
    "object_column": lambda dates: pd.Series(list(dates), dtype=object),
    "categorical": lambda dates: pd.Series(dates).astype("category"),
    "arrow_column": lambda dates: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(dates))),
    "arrow": pa.array,
    "polars": pl.from_pandas,
    "polars_table": lambda dates: pl.DataFrame(dict.fromkeys("abc", pl.from_pandas(dates))),
    "table": lambda dates: pd.DataFrame(dict.fromkeys("abc", dates)),
    "nested_polars": lambda dates: pl.concat([pl.from_pandas(dates).implode()] * 3),
}
each_container = pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)


@each_container
def test_text_is_read_in_the_zone_of_x(convert):
    fit = fit_line(convert(TOKYO), TABLE, unit="D", origin="2026-01-02")
    assert_allclose(fit.intercept, CURVES[:, 1])
    assert fit.origin["a"].isoformat() == "2026-01-02T00:00:00+09:00"
    assert_allclose(fit.predict("2026-01-03"), CURVES[:, 2])
    assert_allclose(fit.predict(convert(TOKYO.tz_convert("Europe/Berlin"))), CURVES.T)


@pytest.mark.parametrize("convert", [list, pd.Series, pl.from_pandas, pa.array])
def test_ragged_series_keep_their_zone(convert):
    x, y = [convert(TOKYO), convert(TOKYO[:5])], [convert(pd.Series(Y[0])), 2 * X[:5]]
    fit = fit_line(x, y, unit="D", origin="2026-01-01")
    assert_allclose(fit.params, [PARAMS[0], [2, 0]], atol=1e-12)
    with pytest.raises(TypeError, match=r"x mixes dates in the time zone Asia/Tokyo"):
        fit_line([x[0], convert(NAIVE[:5])], y)


def test_a_zoned_coordinate_keeps_its_zone():
    cube = xr.DataArray(Y, {"time": TOKYO}, ("id", "time"))
    assert_allclose(fit_line("time", cube, unit="D", origin="2026-01-01").params, PARAMS)
    with pytest.raises(TypeError, match="time zone"):
        fit_line(NAIVE, Y).predict(cube.time)


@each_container
def test_zoned_and_naive_dates_do_not_mix_between_fit_and_query(convert):
    for fitted, queried in [(TOKYO, NAIVE), (NAIVE, TOKYO)]:
        fit, x = fit_line(convert(fitted), TABLE), convert(queried)
        for query in (fit.predict, fit.interval):
            with pytest.raises(TypeError, match="time zone"):
                query(x)
        for query in (fit.residuals, fit.plot):
            with pytest.raises(TypeError, match="time zone"):
                query(x, TABLE)


@pytest.mark.parametrize(
    ("x", "date"),
    [
        (TOKYO, dt.date(2026, 1, 3)),
        (TOKYO, dt.datetime(2026, 1, 3)),
        (TOKYO, NAIVE[2]),
        (list(NAIVE.date), TOKYO[2]),
        (NAIVE.to_period(), TOKYO[2].to_pydatetime()),
        (pl.Series(list(NAIVE.date)), TOKYO[2]),
        (NAIVE, "2026-01-03T00:00+09:00"),
    ],
)
def test_zoned_and_naive_scalars_do_not_mix(x, date):
    fit = fit_line(x, Y)
    copies = fit[0], pickle.loads(pickle.dumps(fit)), jax.tree.map(lambda leaf: leaf[:2], fit)
    for copy in (fit, *copies):
        with pytest.raises(TypeError, match="time zone"):
            copy.predict(date)
    with pytest.raises(TypeError, match=r"origin .*time zone"):
        fit_line(x, Y, origin=date)
    with pytest.raises(TypeError, match=r"breaks .*time zone"):
        fit_piecewise(x, Y, breaks=[date], degree=0)


@pytest.mark.parametrize("convert", [list, np.array, pd.Series, pd.Index])
@pytest.mark.parametrize("naive", [NAIVE[7], dt.datetime(2026, 1, 8), dt.date(2026, 1, 8)])
def test_zoned_and_naive_dates_do_not_mix_in_a_column(convert, naive):
    with pytest.raises(TypeError, match="x mixes dates in the time zone"):
        fit_line(convert([*TOKYO[:7], naive]), Y)


def test_zoned_and_naive_columns_do_not_mix_in_a_table():
    with pytest.raises(TypeError, match="x mixes dates in the time zone"):
        fit_line(pd.DataFrame({"a": TOKYO, "b": NAIVE, "c": TOKYO}), TABLE)


def test_numpy_dates_count_as_utc():
    utc = TOKYO.tz_convert(None).to_numpy()
    assert_allclose(fit_line(TOKYO, Y).predict(utc), CURVES)
    assert_allclose(fit_line(utc, Y).predict(TOKYO), CURVES)
    assert_allclose(fit_line(utc, Y, unit="D", origin="2026-01-01T00:00+09:00").params, PARAMS)


def test_predictions_are_indexed_in_the_zone_of_their_x():
    index = fit_line(TOKYO, TABLE).predict(pl.from_pandas(TOKYO)).index
    assert [date.isoformat() for date in index] == [date.isoformat() for date in TOKYO]


@pytest.mark.parametrize("x", [NAIVE.to_numpy("M8[D]"), NAIVE, TOKYO, TOKYO.tz_convert("+09:00")])
@pytest.mark.parametrize(
    "text", ["20260101", "20260101T0000", "2026", "2026-01", "2026-01-01 00:00", "2026-W01-4"]
)
def test_iso_formats_of_origin(x, text):
    assert_allclose(fit_line(x, Y, unit="D", origin=text).params, PARAMS)


def test_text_keeps_nanoseconds():
    fit = fit_line(TOKYO.as_unit("ns"), TABLE, origin="2026-01-01T00:00:00.000000007+09:00")
    assert fit.origin["a"] == TOKYO[0] + pd.Timedelta(7, "ns")


def test_breaks_as_text():
    fit = fit_piecewise(TOKYO, Y, breaks=["2026-01-05"], degree=0)
    assert_allclose(fit.break_offsets, 4 * 86_400)


@pytest.mark.parametrize("text", ["202601", "1767225600", "01/02/2026", "", "NaT", "2026-13-01"])
@pytest.mark.parametrize("x", [NAIVE.to_numpy(), TOKYO])
def test_other_text_is_rejected(x, text):
    with pytest.raises(ValueError, match="origin must be a date in ISO 8601 format"):
        fit_line(x, Y, origin=text)


@pytest.mark.parametrize(
    ("x", "text", "cause"),
    [
        (TOKYO.tz_convert("Europe/Berlin"), "2026-10-25T02:30", "ambiguous"),
        (TOKYO.tz_convert("Europe/Berlin"), "2026-03-29T02:30", "nonexistent"),
        ([*TOKYO[:4], *TOKYO[4:].tz_convert("UTC")], "2026-01-01", "ambiguous"),
    ],
)
def test_text_must_be_one_instant(x, text, cause):
    with pytest.raises(ValueError, match=f"{cause} in the time zone of x.*UTC offset"):
        fit_line(x, Y, origin=text)
