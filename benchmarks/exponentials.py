"""Sums of two exponentials."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from harness import Peer, Row, read

import jaxfit


def curve(x, a, b, r, s, exp=np.exp):
    return a * exp(r * x) + b * exp(s * x)


def jacobian(x, a, b, r, s):
    fast, slow = np.exp(r * x), np.exp(s * x)
    return np.stack([fast, slow, a * x * fast, b * x * slow], axis=1)


def same_optimum(ours, theirs):
    """Within a hundredth of a standard error, on the series that the peer was given."""
    params, stderr = (field[: len(theirs)] for field in ours[:2])
    assert (abs(params - theirs) < 0.01 * stderr).all()


def rows(scale):
    series, x = max(int(10_000 * scale), 100), np.linspace(0, 5, 256)
    rng = np.random.default_rng(0)
    start = np.array([1, 1, -4, -0.5])
    truth = start * rng.uniform(0.8, 1.2, (series, 4))
    clean = curve(x, *truth.T[..., None])
    y = clean + 0.02 * rng.normal(size=clean.shape)
    some = series // 20

    def fit(y, x=x, **options):
        return read(jaxfit.fit_exponentials(x, y, 2, **options))

    def loop():
        from scipy.optimize import curve_fit

        return np.array([curve_fit(curve, x, row, start, jac=jacobian)[0] for row in y[:some]])

    @functools.cache
    def optimistix_fit():
        import optimistix

        def one(row):
            solver = optimistix.LevenbergMarquardt(rtol=1e-8, atol=1e-8)

            def residuals(params, row):
                return curve(x, *params, exp=jnp.exp) - row

            return optimistix.least_squares(
                residuals, solver, jnp.array(start), row, throw=False
            ).value

        return jax.jit(jax.vmap(one))

    scipy = Peer(
        "loop of curve_fit, good start, Jacobian", loop, same_optimum, "scipy", some / series
    )
    mapped = Peer(
        "jit(vmap(optimistix LM)), good start",
        lambda: np.asarray(optimistix_fit()(y[:some])),
        same_optimum,
        "optimistix",
        some / series,
    )
    yield Row("Two exponentials, refined", lambda: fit(y), [y], [scipy], 35)
    yield Row("Two exponentials, refined", lambda: fit(y), [y], [mapped], 30)

    def with_chebyfit(y):
        import chebyfit

        lifetimes = chebyfit.fit_exponentials(y, 2, deltat=x[1])[0]["rate"]
        return -1 / np.sort(lifetimes.reshape(-1, 2), axis=1)

    def compare_rates(ours, theirs):
        """The estimators differ, so each is compared with the truth."""
        errors = [np.nanmedian(abs(r / truth[:, 2:] - 1)) for r in (ours[0][:, 2:4], theirs)]
        return "median rate error {:.1%}, the peer's {:.1%}".format(*errors)

    closed = Peer("chebyfit", lambda: with_chebyfit(y), compare_rates, "chebyfit")
    for method, target in (("integral", 5), ("differential", 5), ("refined", 4)):
        call = functools.partial(fit, y, offset=True, method=method)
        yield Row(f"Two exponentials and offset, {method}", call, [y], [closed], target)

    hopeless, gappy = y.copy(), np.where(rng.random(y.shape) < 0.1, np.nan, y)
    hopeless[::100] = 0.02 * rng.normal(size=y[::100].shape)

    def unharmed(ours, theirs):
        np.testing.assert_allclose(ours[0][1::100], theirs[0][1::100])

    itself = Peer("jaxfit on the clean batch", lambda: fit(y), unharmed)
    yield Row("Two exponentials, 1% pure noise", lambda: fit(hopeless), [y], [itself], 0.67)
    yield Row("Two exponentials, 10% gaps", lambda: fit(gappy), [y], [])
    jitted, on_device = jax.jit(fit), jnp.asarray(y)
    yield Row("Two exponentials, inside jit", lambda: jitted(on_device), [y], [mapped])
