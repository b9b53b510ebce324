"""Polynomials at degrees, precisions and layouts that nothing was tuned to, and their queries."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from harness import Peer, Row, read

import jaxfit

SHAPES = [(1_000_000, 10), (997, 1013)]


def data(series, n, dtype, own=False):
    rng = np.random.default_rng(0)
    x = np.linspace(-1, 1, n) + rng.uniform(-0.5, 0.5, (series, n) if own else n) / n
    return x.astype(dtype), (np.cos(2 * x) + 0.1 * rng.normal(size=(series, n))).astype(dtype)


def near(ours, theirs):
    """Within a tenth of a standard error, as the peers are not always more exact."""
    params, stderr = (field[: len(theirs)] for field in ours[:2])
    assert np.mean(abs(params - theirs) <= 0.1 * stderr + 1e-4) > 0.99


@functools.partial(jax.jit, static_argnums=2)
def jax_polyfit(x, y, degree):
    fit = functools.partial(jnp.polyfit, deg=degree, cov=True, rcond=1e-30)
    return jax.vmap(fit)(x, y) if x.ndim > 1 else fit(x, y)


def polynomial(shape, degree=3, dtype="float64", own=False, first=False):
    x, y = data(*shape, dtype, own)
    columns = np.ascontiguousarray(y.T)
    some = max(len(y) // 10, 1)

    def with_numpy():
        if own:
            pairs = zip(x[: min(some, 1000)], y, strict=False)
            return np.array([np.polyfit(*pair, degree, cov=True)[0] for pair in pairs])
        return np.polyfit(x, columns, degree, 1e-30, cov=True)[0].T

    def with_jax():
        if own:
            return jax.device_get(jax_polyfit(x[:some], y[:some], degree))[0]
        return jax.device_get(jax_polyfit(x, columns, degree))[0].T

    peers = [
        Peer(
            "np.polyfit(cov=True)", with_numpy, near, share=min(some, 1000) / len(y) if own else 1
        ),
        Peer("jit(jnp.polyfit(cov=True))", with_jax, near, share=some / len(y) if own else 1),
    ]
    notes = [f"{shape[0]:,} × {shape[1]:,}", *["own x"] * own, *["samples first"] * first]
    work = ", ".join([f"Degree {degree}", *notes, *[dtype] * (dtype != "float64")])
    values, axis = (columns, 0) if first else (y, -1)
    return Row(
        work,
        lambda: read(jaxfit.fit_polynomial(x, values, degree, axis=axis)),
        [x, y],
        peers,
        2,
    )


def queries(shape):
    x, y = data(*shape, "float64")
    fit, name = jaxfit.fit_polynomial(x, y, 3), f"{shape[0]:,} × {shape[1]:,}"
    params, covariance, powers = fit.params, fit.covariance, np.vander(x, 4)

    def same(ours, theirs):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)

    def band():
        from scipy import stats

        pairs = (powers[:, :, None] * powers[:, None]).reshape(len(x), -1)
        margin = stats.t.ppf(0.975, len(x) - 4) * np.sqrt(covariance.reshape(len(y), -1) @ pairs.T)
        curve = params @ powers.T
        return curve - margin, curve + margin

    def best_degree():
        fits = (np.polyfit(x, y.T, degree, full=True)[1] for degree in (1, 2, 3, 4))
        return np.argmin([len(x) * np.log(s) + i * np.log(len(x)) for i, s in enumerate(fits)], 0)

    def select():
        return jaxfit.select(jaxfit.fit_polynomial(x, y, d) for d in (1, 2, 3, 4)).index

    product = Peer("params @ np.vander(x).T", lambda: params @ powers.T, same)
    yield Row(f"predict, {name}", lambda: fit.predict(x), [y], [product], 2)
    by_hand = Peer("the same in NumPy", band, same, "scipy")
    yield Row(f"interval, {name}", lambda: fit.interval(x), [y], [by_hand], 2)
    yield Row(
        f"Four degrees and select, {name}", select, [y], [Peer("np.polyfit", best_degree, same)], 2
    )


def rows(scale):
    shapes = [(max(int(series * scale), 1), n) for series, n in SHAPES]
    yield polynomial((1000, 100))
    for shape in shapes:
        yield polynomial(shape, dtype="float32")
        yield polynomial(shape, first=True)
        yield polynomial(shape, own=True)
        yield from queries(shape)
    for degree in (5, 10, 20):
        yield polynomial(shapes[1], degree)
        yield polynomial(shapes[1], degree, own=True)
