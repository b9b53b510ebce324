"""Users' own models, and robust lines."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from harness import Peer, Row, read

import jaxfit


def spot(x, height, column, row, width, base, exp=jnp.exp):
    return height * exp(-((x[0] - column) ** 2 + (x[1] - row) ** 2) / (2 * width**2)) + base


def peak(x, height, centre, width, base, exp=jnp.exp):
    return height * exp(-(((x - centre) / width) ** 2) / 2) + base


def peak_jacobian(x, height, centre, width, base):
    z = (x - centre) / width
    shape = np.exp(-(z**2) / 2)
    slope = height * shape * z / width
    return np.stack([shape, slope, slope * z, np.ones_like(x)], axis=1)


def as_low(model, x, y):
    """A check that jaxfit's sse is the peer's or lower, to a part in 10,000, on 99.9% of series."""

    def sse(params):
        curves = model(x, *np.asarray(params, float).T[..., None], exp=np.exp)
        return np.sum((y[: len(params)] - curves) ** 2, axis=1)

    def check(ours, theirs):
        share = np.mean(
            ~(sse(theirs) < (1 - 1e-4) * sse(ours[0][: len(theirs)]))
            & (ours[3][: len(theirs)] == 0)
        )
        assert share >= 0.999
        return f"sse as low on {share:.2%}"

    return check


def simulate(model, x, typical, series, noise, dtype):
    """y, and starts within 20% of each series' own parameters."""
    rng = np.random.default_rng(0)
    truth = np.array(typical) * rng.uniform(0.9, 1.1, (series, len(typical)))
    y = model(x, *truth.T[..., None], exp=np.exp)
    starts = truth * rng.uniform(0.8, 1.2, truth.shape)
    return (y + noise * rng.normal(size=y.shape)).astype(dtype), starts.astype(dtype)


def spots(series):
    x = tuple(np.indices((5, 5), np.float32).reshape(2, 25))
    y, starts = simulate(spot, x, [500, 2, 2, 1, 10], series, 5, np.float32)
    some = series // 10

    @functools.cache
    def mapped():
        import optimistix

        def one(start, row):
            solver = optimistix.LevenbergMarquardt(rtol=1e-4, atol=1e-4)
            return optimistix.least_squares(
                lambda params, row: spot(x, *params) - row, solver, start, row, throw=False
            ).value

        return jax.jit(jax.vmap(one))

    def theirs():
        with jax.enable_x64(False):
            return np.asarray(mapped()(starts[:some], y[:some]))

    peer = Peer("jit(vmap(optimistix LM))", theirs, as_low(spot, x, y), "optimistix", 0.1)
    work = "Gaussian spots, 5×5, float32"
    return Row(work, lambda: read(jaxfit.fit_curve(spot, x, y, list(starts.T))), [y], [peer], 30)


def peaks(series):
    x = np.linspace(-5, 5, 256)
    y, starts = simulate(peak, x, [3, 1, 0.8, 0.5], series, 0.05, np.float64)

    def loop():
        from scipy.optimize import curve_fit

        model = functools.partial(peak, exp=np.exp)
        pairs = zip(y[: series // 10], starts, strict=False)
        return np.array([curve_fit(model, x, *pair, jac=peak_jacobian)[0] for pair in pairs])

    peer = Peer("loop of curve_fit, Jacobian", loop, as_low(peak, x, y), "scipy", 0.1)
    return Row(
        "Gaussian peaks", lambda: read(jaxfit.fit_curve(peak, x, y, starts)), [y], [peer], 30
    )


def robust_lines(series, loss, target):
    x = np.linspace(0, 10, 256)
    y = 1 + 2 * x + np.random.default_rng(0).standard_t(3, (series, 256))

    def loop():
        import statsmodels.api as sm

        norm = sm.robust.norms.HuberT() if loss == "huber" else sm.robust.norms.TukeyBiweight()
        fits = (sm.RLM(row, np.vander(x, 2), norm).fit() for row in y[: series // 100])
        return np.array([[fit.params, fit.bse] for fit in fits])

    def check(ours, theirs):
        for i in (0, 1):
            np.testing.assert_allclose(ours[i][: len(theirs)], theirs[:, i], rtol=1e-4)

    peer = Peer("loop of statsmodels' RLM", loop, check, "statsmodels", 0.01)
    work = f"{loss.title()} lines"
    return Row(work, lambda: read(jaxfit.fit_line(x, y, loss=loss)), [y], [peer], target)


def rows(scale):
    series = max(int(100 * scale), 1) * 100
    yield spots(10 * series)
    yield peaks(series)
    yield robust_lines(series, "huber", 100)
    yield robust_lines(series, "tukey", None)
