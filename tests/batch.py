"""One small batch, which the tests of other libraries share so that it compiles once."""

import numpy as np

X = np.arange(8.0)
Y = np.array([[2], [-1], [0.5]]) * X + np.random.default_rng(0).normal(size=(3, 8))
Y[1, 2] = np.nan
W = 1 + X % 3
SHUFFLE = [3, 0, 7, 1, 6, 2, 5, 4]


def lines(x=X, y=Y, weights=None):
    """The slope and intercept of each row of y, from NumPy."""
    x, y, w = np.broadcast_arrays(x, np.atleast_2d(y), 1.0 if weights is None else weights)
    used = ~np.isnan(y)
    return np.array(
        [np.polyfit(x[i, u], y[i, u], 1, w=np.sqrt(w[i, u])) for i, u in enumerate(used)]
    )


PARAMS = lines()
CURVES = PARAMS @ [X, X**0]
