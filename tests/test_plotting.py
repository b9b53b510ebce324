"""What the pictures show."""

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from batch import CURVES, PARAMS, X, Y
from numpy.testing import assert_allclose

from jaxfit import fit_line, fit_piecewise, fit_regression

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _close():
    yield
    plt.close("all")


def line(axes, label):
    return next(line for line in axes.lines if line.get_label() == label).get_data()


def names(figure):
    figure.draw_without_rendering()
    return [axes.get_title().split(":")[0] for axes in figure.axes[::2]]


def test_data_curve_band_and_residuals():
    fit = fit_line(X, Y[1])
    top, bottom = fit.plot(X, Y[1], kind="prediction").axes
    assert_allclose(line(top, "data"), [X, Y[1]])
    grid, curve = line(top, "fit")
    assert_allclose(curve, np.polyval(PARAMS[1], grid))
    band = top.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx(fit.interval(0.0, kind="prediction")[1])
    assert_allclose(line(bottom, "residuals")[1], Y[1] - CURVES[1])


def test_a_jump_is_not_bridged():
    days = np.datetime64("2024-01-01") + X.astype("m8[D]")
    top = fit_piecewise(days, Y, breaks=days[4:5], degree=0).plot(days, Y).axes[0]
    assert line(top, "break")[0][0] == days[4]
    curve = line(top, "fit")[1]
    assert np.isnan(curve).sum() == 1
    assert np.nanmax(abs(np.diff(curve))) < 1e-12


def test_a_grid_goes_by_label():
    table = pd.DataFrame({"$a^$": Y[0], "b": Y[1], "dead": np.nan * X})
    fit = fit_line(X, table)
    figure = fit.plot(X, table[table.columns[::-1]])
    assert names(figure) == ["$a^$", "b", "dead"]
    assert_allclose(line(figure.axes[0], "data")[1], Y[0])
    assert "TOO_FEW_POINTS" in figure.axes[4].get_title()
    assert names(fit.plot(X, table[["b"]])) == names(fit.loc[["b"]].plot(X, table)) == ["b"]
    assert "first 2 of 3" in fit.plot(X, table, panels=2).get_suptitle()
    with pytest.raises(ValueError, match="same series"):
        fit[0].plot(X, Y)


def test_long_ragged_and_lazy_data():
    x, by = np.tile(X, 3), np.repeat(["c", "b", "a"], 8)
    ragged = [X, X[:5], X], [Y[2], Y[1, :5], Y[0]]
    cube = xr.DataArray(Y[::-1].T, {"t": X.astype("m8[s]"), "id": list("abc")}).chunk(id=1)
    for figure in (
        fit_line(x, Y.ravel(), by=by).plot(x, Y.ravel(), by=by),
        fit_line(*ragged).plot(*ragged),
        fit_line(cube.t, cube).plot(cube.t, cube),
    ):
        assert_allclose(line(figure.axes[4], "data"), [X, Y[0]])
        assert_allclose(line(figure.axes[5], "residuals")[1], Y[0] - CURVES[0])


def test_several_predictors_are_drawn_against_the_fitted_value():
    predictors = np.c_[X**2, X]
    fit = fit_regression(predictors, Y[0])
    top, bottom = fit.plot(predictors, Y[0]).axes
    assert_allclose(line(top, "data"), [fit.predict(predictors), Y[0]])
    assert bottom.get_xlabel() == "fitted value"
