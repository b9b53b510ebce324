"""Series and wide tables."""

import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from batch import CURVES, PARAMS, SHUFFLE, W, X, Y, lines
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal, assert_index_equal, assert_series_equal

from jaxfit import Status, fit_line, fit_piecewise, fit_regression

ROWS = pd.Index(list("stuvwxyz"), name="row")
TABLE = pd.DataFrame(Y.T, ROWS, pd.Index(["c", "a", "b"], name="sensor"))
TIME = pd.Series(X, ROWS, name="time")
DAYS = pd.date_range("2024-03-28", periods=8, freq="24h", tz="Europe/Berlin")


def test_optional_libraries_are_not_imported():
    code = """
import sys, jaxfit
fit = jaxfit.fit_line([0, 1, 2, 3], [1, 2, 4, 5], by=["a", "a", "b", "b"])
repr(fit.loc["a"]), fit._repr_html_()
print(*{"pandas", "polars", "xarray", "dask", "zarr", "torch", "matplotlib"} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.split() == []


def test_fields_of_a_table_have_its_labels():
    fit = fit_line(TIME, TABLE)
    assert_series_equal(fit.slope, pd.Series(PARAMS[:, 0], TABLE.columns))
    assert_frame_equal(fit.params, pd.DataFrame(PARAMS, TABLE.columns, ["slope", "intercept"]))
    for field in (fit.r2, fit.count, fit.dof, fit.ok, fit.origin, fit.param_interval()[0]):
        assert_index_equal(field.index, TABLE.columns)
    assert type(fit.covariance) is np.ndarray
    assert_index_equal(fit.labels, TABLE.columns)
    assert_frame_equal(fit_line(TIME, TABLE.T, axis="columns").params, fit.params)
    assert repr(fit).splitlines()[3].split()[0] == "c"


def test_a_series_is_one_fit():
    fit = fit_line(TIME, TABLE["c"])
    assert isinstance(fit.slope, float)
    assert_series_equal(fit.params, pd.Series(PARAMS[0], ["slope", "intercept"]))
    assert list(fit.covariance.columns) == ["slope", "intercept"]
    assert_series_equal(fit.residuals(TIME, TABLE["c"]), TABLE["c"] - CURVES[0])
    assert fit.predict(2) == pytest.approx(CURVES[0, 2])


def test_predictions_have_the_labels_of_x():
    fit, curves = fit_line(TIME, TABLE), pd.DataFrame(CURVES.T, ROWS, TABLE.columns)
    assert_frame_equal(fit.predict(TIME), curves)
    assert_frame_equal(fit.predict(X), curves.set_axis(X))
    assert_series_equal(fit.predict(0.0), fit.intercept)
    lower, upper = fit.interval(TIME)
    assert_frame_equal((lower + upper) / 2, curves)
    own = pd.DataFrame({"a": TIME, "b": TIME, "c": 0 * TIME})
    assert_frame_equal(fit.predict(own), curves.assign(c=PARAMS[0, 1]))
    other = TABLE.iloc[SHUFFLE, [2, 0]]
    assert_frame_equal(fit.residuals(TIME, other), other - curves.iloc[SHUFFLE, [2, 0]])


def test_arguments_are_aligned():
    weights = pd.DataFrame(np.outer(W, [1, 1, 1]) ** [0, 1, 2], ROWS, TABLE.columns)
    fit = fit_line(
        TIME.iloc[SHUFFLE],
        TABLE,
        weights=weights.iloc[::-1, ::-1],
        origin=pd.Series({"a": 1.0, "b": 2.0, "c": 0.0, "unused": 9.0}),
    )
    assert_allclose(fit.params, lines(X - [[0], [1], [2]], Y, weights.T.to_numpy()))
    assert_allclose(fit_line(TIME, TABLE["a"].dropna()).params, PARAMS[1])


def test_a_list_of_series_is_aligned_one_by_one():
    series = [TABLE["c"].iloc[SHUFFLE], TABLE["a"].dropna()]
    assert_allclose(fit_line(TIME, series).params, PARAMS[:2])
    assert_allclose(fit_line([TIME, TIME[::-1]], series).params, PARAMS[:2])


@pytest.mark.parametrize("dtype", ["Int64", "Float64", "int64[pyarrow]", "double[pyarrow]"])
def test_nullable_dtypes(dtype):
    table = (10 * TABLE).round()
    fit = fit_line(TIME.astype(dtype), table.astype(dtype))
    assert_allclose(fit.params, lines(X, table.T.to_numpy()))
    assert_array_equal(fit.count, [8, 7, 8])


def test_gaps_keep_integers_whole():
    ticks = pd.Series([None, *(1_700_000_000_123_456_789 + np.arange(1, 8))], ROWS, "Int64")
    where = pd.Series([True] * 7 + [None], ROWS, "boolean")
    fit = fit_line(ticks, TABLE, where=where)
    assert_allclose(fit.slope, lines(X[1:7], Y[:, 1:7])[:, 0])


@pytest.mark.parametrize(
    "dates",
    [
        DAYS,
        DAYS.as_unit("s"),
        pd.Series(DAYS, ROWS).astype("timestamp[us, tz=Europe/Berlin][pyarrow]"),
        pd.Series(DAYS.tz_convert(None).date, ROWS, "date32[pyarrow]"),
        pd.period_range("2024-03-28", periods=8),
        DAYS - DAYS[0],
    ],
    ids=lambda dates: str(dates.dtype),
)
def test_dates(dates):
    fit = fit_line(dates, TABLE, unit="D")
    assert_allclose(fit.params, PARAMS)
    assert_allclose(fit.predict(dates), CURVES.T)


def test_time_zones():
    fit = fit_line(DAYS, TABLE.set_axis(DAYS), unit="D", origin="2024-03-29")
    assert_allclose(fit.intercept, CURVES[:, 1])
    assert_series_equal(fit.origin, pd.Series(DAYS[1], TABLE.columns), check_dtype=False)
    assert str(fit.loc["a"].origin.tz) == str(fit.to_pandas()["origin"].dt.tz) == "Europe/Berlin"
    tokyo = DAYS.tz_convert("Asia/Tokyo")
    assert_frame_equal(fit.predict(tokyo), pd.DataFrame(CURVES.T, tokyo, TABLE.columns))
    assert list(fit.predict(list(tokyo)).index) == list(tokyo)
    with pytest.raises(TypeError, match=r"x has no time zone.*Europe/Berlin"):
        fit.predict(pd.Timestamp("2024-04-01"))


def test_breaks_are_aligned_and_dated():
    breaks = pd.DataFrame({"change": DAYS[[3, 4, 5]]}, ["a", "b", "c"])
    fit = fit_piecewise(DAYS, TABLE, breaks=breaks, degree=0)
    assert list(fit.breaks[0]) == list(fit.to_pandas()["breaks_0"]) == list(DAYS[[5, 3, 4]])
    assert_allclose(fit.coefficients[0, :, 0], [Y[0, :5].mean(), Y[0, 5:].mean()])
    assert fit.to_xarray().coefficients.dims == ("sensor", "segment", "power")
    with pytest.raises(ValueError, match="breaks is labelled by series"):
        fit_piecewise(DAYS, TABLE, breaks=breaks["change"], degree=0)


def test_predictors_go_by_name():
    predictors = pd.DataFrame({"count": X**2, "time": X}, ROWS)
    fit = fit_regression(predictors.iloc[SHUFFLE], TABLE["c"])
    assert fit.param_names == ("count", "time", "intercept")
    assert_series_equal(fit.coefficients, pd.Series(np.polyfit(X, Y[0], 2)[:2], ["count", "time"]))
    expected = pd.Series(np.polyval(fit.params, X), ROWS)
    assert_series_equal(fit.predict(predictors[["time", "count"]]), expected)
    assert fit.predict(predictors.iloc[3, ::-1]) == pytest.approx(expected.iloc[3])
    assert list(fit.to_pandas().loc[0, ["param_count", "count"]]) == [fit.params["count"], 8]
    with pytest.raises(ValueError, match="lacks the labels 'count'"):
        fit.predict(predictors.rename(columns={"count": "n"}))


def test_indexing_keeps_labels():
    fit = fit_line(TIME, TABLE)
    assert fit.loc["a"].slope == fit[1].slope == fit.slope["a"]
    for part in (fit.loc[["b", "c"]], fit[[2, 0]], fit[::-2]):
        assert_series_equal(part.slope, fit.slope[["b", "c"]])
    rising = (fit.slope > 0).sort_index()
    assert list(fit[rising].labels) == list(fit.loc[rising].labels) == ["c", "b"]
    assert type(fit[None].slope) is np.ndarray
    with pytest.raises(KeyError, match="d"):
        fit.loc["d"]
    filled = fit_line(TIME, TABLE.assign(b=np.nan)).filled(pd.Series({"b": 1, "a": 2, "c": 3}))
    assert filled.slope["b"] == 1


def test_labels_survive_jit_and_pickle():
    fit, traces = fit_line(TIME, TABLE), []
    assert_frame_equal(pickle.loads(pickle.dumps(fit)).params, fit.params)

    @jax.jit
    def same(fit):
        traces.append(fit.slope)
        return fit

    assert_series_equal(same(fit).slope, fit.slope, check_dtype=False)
    same(fit_line(TIME, TABLE.copy()))
    assert len(traces) == 1
    renamed = same(fit_line(TIME, TABLE.set_axis(["d", "e", "f"], axis=1)))
    assert list(renamed.labels) == ["d", "e", "f"]
    assert_allclose(jax.vmap(lambda one: one.slope)(fit), PARAMS[:, 0], rtol=1e-6)
    assert isinstance(fit.predict(jnp.asarray(X)), jax.Array)
    assert isinstance(fit_line(TIME, TABLE, origin=jnp.zeros(())).slope, jax.Array)


def test_to_pandas():
    fit = fit_line(TIME, TABLE.assign(b=np.nan))
    table = fit.to_pandas()
    assert_frame_equal(table[["slope", "intercept"]], fit.params)
    assert_array_equal(table["slope_stderr"], fit.stderr["slope"])
    assert list(table["status"]) == [Status.OK, Status.OK, Status.TOO_FEW_POINTS]
    assert "origin" not in table
    assert list(fit_line(X, Y, origin=2).to_pandas()["origin"]) == [2, 2, 2]
    assert fit_line(X, Y[None]).to_pandas().index.tolist() == [(0, 0), (0, 1), (0, 2)]


def test_html_escapes_labels():
    html = fit_line(TIME, TABLE.rename(columns={"a": "<b>&"}))._repr_html_()
    assert "<th>&lt;b&gt;&amp;</th>" in html
    assert html.count("<tr>") == 4


def test_a_wide_polars_table():
    table = pl.DataFrame({name: TABLE[name].to_numpy() for name in TABLE}, nan_to_null=True)
    fit = fit_line(pl.Series(X.astype(int)), table)
    assert_allclose(fit.params, PARAMS)
    assert_allclose(fit.loc["a"].params, PARAMS[1])
    with pytest.raises(TypeError, match=r"'site'\) holds text"):
        fit_line(X, table.with_columns(site=pl.lit("north")))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fit_line(TIME, TABLE.assign(site="north")), TypeError, "'site'.* text"),
        (lambda: fit_line(TIME, TABLE.assign(n=["1"] * 8).astype({"n": object})), TypeError, "'n'"),
        (lambda: fit_line(TIME, TABLE.assign(day=DAYS)), TypeError, "dates in its column 'day'"),
        (lambda: fit_line(pd.Series(X), TABLE), ValueError, "x can't be aligned.*'s', 't'"),
        (lambda: fit_line(TIME[1:], TABLE), ValueError, "lacks the labels 's'"),
        (lambda: fit_line(TIME.set_axis(list("ssuvwxyz")), TABLE), ValueError, "repeat: 's'"),
        (lambda: fit_line(TIME, Y, weights=TIME[::-1]), ValueError, "weights and x differ"),
        (lambda: fit_line(TIME, TABLE, origin=pd.Series([1, 2, 3])), ValueError, "origin can't"),
        (lambda: fit_line(TIME, TABLE).residuals(TIME, TABLE.assign(d=1)), ValueError, "'d'"),
        (lambda: fit_line(TIME, TABLE)["a"], TypeError, r"fit.loc\['a'\]"),
        (lambda: fit_line(X, Y).loc["a"], KeyError, "no labels"),
    ],
)
def test_mistakes_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
