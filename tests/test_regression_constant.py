"""With no intercept, `sst` is about the mean exactly if the predictors span a constant."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from optional import sm

from jaxfit import fit_regression, select

RNG = np.random.default_rng(0)
U, V, W = RNG.random((3, 32))
GROUP = np.arange(32) % 2
DESIGNS = {
    "ones": [np.ones(32), U, V],
    "dummies": [GROUP, 1 - GROUP, U],
    "fractions": [U, V, W] / (U + V + W),
    "none": [U, V, W],
    "nearly ones": [1 + 1e-3 * U, V, W],
}
PREDICTORS = np.stack([np.transpose(columns) for columns in DESIGNS.values()])
Y = 20 + U + RNG.normal(size=(len(DESIGNS), 32))
Y[:, 5] = np.nan
WEIGHTS = RNG.uniform(0.5, 2, 32)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_r2_matches_statsmodels(dtype):
    fit = fit_regression(dtype(PREDICTORS), dtype(Y), intercept=False, weights=WEIGHTS)
    for i, name in enumerate(DESIGNS):
        expected = sm.WLS(Y[i], PREDICTORS[i], WEIGHTS, missing="drop").fit()
        for other in (fit, select([fit])):
            actual = other.r2[i], other.adjusted_r2[i]
            atol = 1e4 * np.finfo(dtype).eps
            assert_allclose(
                actual, (expected.rsquared, expected.rsquared_adj), atol=atol, err_msg=name
            )


@pytest.mark.parametrize("loss", ["squares", "huber"])
def test_shared_predictors(loss):
    y = np.nan_to_num(Y, nan=20)
    fit = fit_regression(PREDICTORS[1], y, intercept=False, loss=loss)
    assert_allclose(fit.sst, 32 * y.var(axis=1))
