"""Selections and users' models, on labelled, lazy and tensor data."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from batch import PARAMS, X, Y
from numpy.testing import assert_allclose
from xarray.testing import assert_allclose as assert_same

from jaxfit import fit_curve, fit_line, fit_piecewise, fit_polynomial, select

TABLE = pd.DataFrame(Y.T, columns=["c", "a", "b"])
CUBE = xr.DataArray(Y, {"id": ["c", "a", "b"], "t": X})


def best_of(y, x=X):
    return select([fit_polynomial(x, y, 0), fit_line(x, y)])


def test_a_selection_keeps_labels():
    best = best_of(TABLE)
    assert best.index.to_dict() == dict(zip("cab", best_of(Y).index, strict=True))
    assert_allclose(best.to_pandas()[["scores_0", "scores_1"]], best_of(Y).scores)
    assert best.to_xarray().scores.dims == ("series", "fit")
    with pytest.raises(ValueError, match="different labels"):
        select([fit_line(X, TABLE), fit_line(X, TABLE[["a", "b", "c"]])])


def test_a_selection_stays_lazy():
    lazy = best_of(CUBE.chunk(id=3), "t").to_xarray()
    assert dask.is_dask_collection(lazy["index"])
    assert_same(lazy.compute(), best_of(CUBE, "t").to_xarray())
    steps = [fit_piecewise("t", CUBE.chunk(id=3), breaks=[at], degree=0) for at in (1, 4)]
    assert_allclose(select(steps).breaks[0], [4])


def test_a_selection_of_tensors():
    torch = pytest.importorskip("torch")
    y = torch.tensor(Y, requires_grad=True)
    best = best_of(y)
    assert isinstance(best.index, torch.Tensor)
    assert_allclose(best.coefficients.detach(), best_of(Y).coefficients)
    best.coefficients[0, 0].backward()
    assert_allclose(y.grad[0], (X - 3.5) / 42)


def test_values_of_a_curve_are_aligned():
    def fitted(y, start):
        fixed = {"count": CUBE.id.copy(data=PARAMS[:, 1]).sortby("id")}
        return fit_curve(lambda x, a, count: a * x + count, CUBE.t, y, start, fixed=fixed)

    fit = fitted(CUBE, [1.0])
    assert_same(fit.values["a"], CUBE.id.copy(data=PARAMS[:, 0]))
    assert_allclose(fit.to_xarray()["param_count"], PARAMS[:, 1])
    again = fitted(CUBE.chunk(id=3), fit.params.T[::-1, ::-1])
    assert_same(again.params.compute(), fit.params)
    assert np.all(again.ok)
