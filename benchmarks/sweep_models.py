"""Every model, method and loss, with data of any shape and the peers that can fit it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from harness import read

import jaxfit

KNOTS = [1.0, 2.0, 3.0]
START = [800.0, -1.2, 50.0]


def decay(x, size, rate, base, exp=jnp.exp):
    return size * exp(rate * x) + base


SIGNALS = {
    "line": lambda x: 100 + 50 * x,
    "decay": lambda x: decay(x, 1000, -1, 40, np.exp),
    "steps": lambda x: 100 + 200 * np.floor(x / 1.4),
    "kink": lambda x: 100 + 200 * abs(x - 1.7),
}


def data(signal, shape):
    """x on [0, 4], and counts around a curve that the model can follow."""
    x = np.linspace(0, 4, shape[1])
    return x, np.random.default_rng(0).poisson(SIGNALS[signal](x), shape).astype(float)


def predictors(x):
    return np.stack([x, np.sin(x)], axis=-1)


def with_ones(columns):
    return np.column_stack([columns, np.ones(len(columns))])


class Rival(NamedTuple):
    name: str
    needs: str
    curves: Callable
    """(x, y with a column for each series) -> a function that gives the first series' curve."""
    batched: bool = False
    longest: float = np.inf
    """The most samples that it is given, as it takes minutes beyond."""


def looped(name, needs, one, longest=np.inf):
    """`one(x, y)` fits a series, and returns a function that gives its curve."""
    return Rival(name, needs, lambda x, y: [one(x, row) for row in y.T][0], False, longest)  # noqa: RUF015


def polyfits(degree):
    jitted = jax.jit(partial(jnp.polyfit, deg=degree, cov=True))

    def rival(name, fit):
        def curves(x, y):
            params, _ = jax.device_get(fit(x, y))
            return lambda: np.polyval(params[:, 0], x)

        return Rival(name, "numpy", curves, True)

    return [
        rival("np.polyfit", partial(np.polyfit, deg=degree, cov=True)),
        rival("jit(jnp.polyfit)", jitted),
    ]


def lstsq(name, solve):
    def curves(x, y):
        design = with_ones(predictors(x))
        params, *_ = jax.device_get(solve(design, y))
        return lambda: design @ params[:, 0]

    return Rival(name, "numpy", curves, True)


def statsmodels(fit, longest=np.inf):
    def one(x, y):
        import statsmodels.api as sm

        result = fit(sm, y, with_ones(x))
        assert result.bse.all()
        return lambda: result.fittedvalues

    return looped("statsmodels", "statsmodels", one, longest)


def curve_fit(x, y, **options):
    from scipy.optimize import curve_fit

    def jacobian(x, size, rate, base):
        shape = np.exp(rate * x)
        return np.stack([shape, size * x * shape, np.ones_like(x)], axis=1)

    model = partial(decay, exp=np.exp)
    params, _ = curve_fit(model, x, y, START, jac=jacobian, **options)
    return lambda: model(x, *params)


def chebyfit(x, y):
    import chebyfit

    fitted = chebyfit.fit_exponentials(y, 1, numcoef=min(6, len(x)), deltat=x[1], axis=0)[1]
    return lambda: fitted[:, 0]


def lsq_spline(x, y):
    from scipy.interpolate import make_lsq_spline

    spline = make_lsq_spline(x, y, np.r_[[0] * 4, KNOTS, [4] * 4], method="norm-eq")
    return lambda: spline(x)[:, 0]


def pieces(x, y, ends, degree):
    parts = zip(np.split(x, ends[:-1]), np.split(y, ends[:-1]), strict=True)
    return np.hstack([np.polyval(np.polyfit(*part, degree), part[0]) for part in parts])


def kernel_cpd(x, y):
    import ruptures

    ends = ruptures.KernelCPD("linear", min_size=1).fit(y).predict(2)
    return lambda: pieces(x, y, ends, 0)


def dynp(x, y):
    import ruptures_rs

    search = ruptures_rs.Dynp(model="linear", min_size=2, jump=1)
    ends = search.fit(np.column_stack([y, with_ones(x)])).predict(1)
    return lambda: pieces(x, y, ends, 1)


def pwlf(x, y):
    import pwlf

    model = pwlf.PiecewiseLinFit(x, y, seed=0)
    model.fit(2)
    return lambda: model.predict(x)


class Model(NamedTuple):
    name: str
    signal: str
    fit: Callable
    rivals: list[Rival]
    arrange: Callable = np.asarray
    """Takes x to what the fit is given."""
    read: Callable = lambda fit, x: read(fit)


_line, _exponential = jaxfit.fit_line, partial(jaxfit.fit_exponentials, terms=1, offset=True)
_loop, _closed = (
    looped("curve_fit", "scipy", curve_fit),
    Rival("chebyfit", "chebyfit", chebyfit, True),
)

MODELS = [
    Model("Line", "line", _line, polyfits(1)),
    Model("Cubic", "line", partial(jaxfit.fit_polynomial, degree=3), polyfits(3)),
    Model(
        "Regression",
        "line",
        jaxfit.fit_regression,
        [
            lstsq("np.linalg.lstsq", np.linalg.lstsq),
            lstsq("jit(jnp.linalg.lstsq)", jax.jit(jnp.linalg.lstsq)),
        ],
        predictors,
    ),
    Model(
        "Line, heteroskedastic",
        "line",
        partial(_line, errors="heteroskedastic"),
        [statsmodels(lambda sm, *data: sm.OLS(*data).fit(cov_type="HC3"))],
    ),
    Model(
        "Line, autocorrelated",
        "line",
        partial(_line, errors="autocorrelated"),
        [statsmodels(lambda sm, *data: sm.OLS(*data).fit(cov_type="HAC", cov_kwds={"maxlags": 2}))],
    ),
    Model(
        "Line, Huber",
        "line",
        partial(_line, loss="huber"),
        [statsmodels(lambda sm, *data: sm.RLM(*data).fit(), 10**6)],
    ),
    Model(
        "Line, Tukey",
        "line",
        partial(_line, loss="tukey"),
        [
            statsmodels(
                lambda sm, *data: sm.RLM(*data, sm.robust.norms.TukeyBiweight()).fit(), 10**6
            )
        ],
    ),
    Model("Exponential", "decay", _exponential, [_loop]),
    Model("Exponential, integral", "decay", partial(_exponential, method="integral"), [_closed]),
    Model(
        "Exponential, differential",
        "decay",
        partial(_exponential, method="differential"),
        [_closed],
    ),
    Model(
        "Exponential, Poisson",
        "decay",
        partial(_exponential, loss="poisson"),
        [looped("curve_fit, weighted", "scipy", lambda x, y: curve_fit(x, y, sigma=np.sqrt(y)))],
    ),
    Model("Curve", "decay", partial(jaxfit.fit_curve, decay, start=START), [_loop]),
    Model(
        "Spline, 3 knots",
        "decay",
        partial(jaxfit.fit_piecewise, degree=3, breaks=KNOTS, join="smooth"),
        [Rival("make_lsq_spline", "scipy", lsq_spline, True)],
    ),
    Model(
        "3 constants, searched",
        "steps",
        partial(jaxfit.fit_piecewise, segments=3, degree=0),
        [looped("ruptures KernelCPD", "ruptures", kernel_cpd, 20_000)],
    ),
    Model(
        "2 free lines, searched",
        "kink",
        partial(jaxfit.fit_piecewise, segments=2, join="free"),
        [looped("ruptures-rs Dynp", "ruptures_rs", dynp, 2000)],
    ),
    Model(
        "2 joined lines, searched",
        "kink",
        partial(jaxfit.fit_piecewise, segments=2),
        [looped("pwlf", "pwlf", pwlf, 100_000)],
    ),
]


def _best_degree(x, y, **options):
    return jaxfit.select(jaxfit.fit_polynomial(x, y, degree, **options) for degree in (1, 3))


_cubic = MODELS[1]
QUERIES = [
    _cubic._replace(name="Cubic, then predict", read=lambda fit, x: [fit.predict(x)]),
    _cubic._replace(name="Cubic, then interval", read=lambda fit, x: fit.interval(x)),
    _cubic._replace(name="Two degrees, then select", fit=_best_degree),
]
