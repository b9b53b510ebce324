"""Lines, polynomials and regression."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from harness import Peer, Row, assert_close, read

import jaxfit


def same(coefficients):
    """A check of jaxfit's `params` against what `coefficients` takes from a peer's answer."""
    return lambda ours, theirs: assert_close(ours[0], coefficients(theirs))


def rows(scale):
    series, n = max(int(50_000 * scale), 50), 256
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, n)
    own_x = np.sort(rng.random((series, n)), axis=1)
    truth = rng.normal(size=(4, series, 1))
    y, own_y = (np.polyval(truth, at) + 0.1 * rng.normal(size=(series, n)) for at in (x, own_x))
    gaps = rng.random((series, n)) < 0.1
    gappy, own_gappy = np.where(gaps, np.nan, y), np.where(gaps, np.nan, own_y)
    # Each peer gets the layout that it is written for.
    columns = np.ascontiguousarray(y.T)

    def cubic(x, y, **options):
        return read(jaxfit.fit_polynomial(x, y, 3, **options))

    def linregress():
        from scipy import stats

        fit = stats.linregress(x, y, axis=1)
        return np.stack([fit.slope, fit.intercept], axis=1)

    yield Row(
        "Line, shared x",
        lambda: read(jaxfit.fit_line(x, y)),
        [y],
        [
            Peer("np.polyfit", lambda: np.polyfit(x, columns, 1), same(np.transpose)),
            Peer("scipy.stats.linregress", linregress, same(np.asarray), "scipy"),
        ],
        10,
    )
    polyfit = Peer(
        "np.polyfit(full=True)",
        lambda: np.polyfit(x, columns, 3, full=True),
        same(lambda answer: answer[0].T),
    )
    yield Row("Cubic, shared x", lambda: cubic(x, y), [y], [polyfit], 12)
    yield Row("Cubic, shared x, samples first", lambda: cubic(x, columns, axis=0), [y], [polyfit])

    def with_xarray():
        import xarray

        array = xarray.DataArray(gappy, dims=("series", "x"), coords={"x": x})
        return array.polyfit("x", 3, skipna=True).polyfit_coefficients.values

    yield Row(
        "Cubic, shared x, 10% gaps",
        lambda: cubic(x, gappy),
        [y],
        [Peer("xarray polyfit(skipna=True)", with_xarray, same(np.transpose), "xarray")],
        50,
    )

    on_device = [jnp.asarray(a) for a in (x, y, columns, own_x, own_y, own_gappy)]
    jax_x, jax_y, jax_columns, jax_own_x, jax_own_y, jax_own_gappy = on_device
    mapped = jax.jit(jax.vmap(lambda x, y: jnp.polyfit(x, y, 3)))
    no_gaps = Peer(
        "jit(vmap(jnp.polyfit)), given no gaps",
        lambda: mapped(jax_own_x, jax_own_y),
        lambda _, theirs: assert_close(cubic(own_x, own_y)[0], theirs),
    )
    both = [own_x, own_y]
    yield Row("Cubic, own x, 10% gaps", lambda: cubic(own_x, own_gappy), both, [no_gaps], 25)

    bare = jax.jit(lambda x, y: jnp.polyfit(x, y, 3))
    full = jax.jit(lambda x, y: jnp.polyfit(x, y, 3, cov=True))
    coefficients = Peer("jit(jnp.polyfit)", lambda: bare(jax_x, jax_columns), same(np.transpose))
    with_errors = Peer(
        "jit(jnp.polyfit(cov=True))", lambda: full(jax_x, jax_columns), same(lambda a: a[0].T)
    )
    jitted = jax.jit(cubic)
    mapped_cubic = jax.jit(jax.vmap(cubic))
    for work, call, target in (
        ("Cubic, shared x, JAX arrays", cubic, 6),
        ("Cubic, shared x, inside jit", jitted, 3),
    ):
        yield Row(work, lambda call=call: call(jax_x, jax_y), [y], [coefficients], target)
        yield Row(work, lambda call=call: call(jax_x, jax_y), [y], [with_errors])
    gappy_work = "Cubic, own x, 10% gaps, inside "
    yield Row(gappy_work + "jit", lambda: jitted(jax_own_x, jax_own_gappy), both, [no_gaps], 8)
    yield Row(
        gappy_work + "jit(vmap)", lambda: mapped_cubic(jax_own_x, jax_own_gappy), both, [no_gaps]
    )

    predictors = rng.normal(size=(n, 4))
    design = np.column_stack([predictors, np.ones(n)])
    yield Row(
        "Regression, 4 shared predictors",
        lambda: read(jaxfit.fit_regression(predictors, y)),
        [y],
        [Peer("np.linalg.lstsq", lambda: np.linalg.lstsq(design, columns), same(lambda a: a[0].T))],
    )

    odd_x, odd_y = np.sort(rng.random(1013)), rng.normal(size=(997, 1013))
    for work, at, values in (
        ("Cubic, shared x, 997 series of 1,013", odd_x, odd_y),
        ("Cubic, one series of 100", odd_x[:100], odd_y[0, :100]),
    ):
        call = functools.partial(np.polyfit, at, values.T, 3, cov=True)
        peer = Peer("np.polyfit(cov=True)", call, same(lambda answer: answer[0].T))
        yield Row(work, functools.partial(cubic, at, values), [values], [peer])
