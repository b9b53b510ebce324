"""Users' own models."""

import gc
import json
import math
import pickle

import jax
import jax.numpy as jnp
import nist_nonlinear
import numpy as np
import pytest
from contract import quick_jit
from numpy.testing import assert_allclose, assert_array_equal
from optional import cloudpickle, pd, sm
from scipy.optimize import least_squares

from jaxfit import Status, fit_curve

X = np.linspace(0, 4, 30)
NOISE = 0.02 * np.random.default_rng(0).normal(size=(6, 30))


def peak(x, height, centre, width, exp=jnp.exp):
    return height * exp(-(((x - centre) / width) ** 2) / 2)


Y = peak(X, 3, 2, 0.5, np.exp) + NOISE


def optimum(residuals, start, **options):
    tight = dict.fromkeys(("ftol", "xtol", "gtol"), 1e-15)
    return least_squares(residuals, start, jac="3-point", **tight, **options).x


@pytest.mark.parametrize("names", nist_nonlinear.GROUPS, ids=lambda names: "-".join(names))
@pytest.mark.slow
def test_nist_from_both_starts(data, names):
    """Problems with as many parameters share a batch, and so one compilation."""

    def model(x, *b, which):
        curves = [nist_nonlinear.MODELS[name](x, *b) for name in names]
        return jnp.select([which == i for i in range(len(names))], curves)

    x, y, starts, certified, errors = zip(
        *(nist_nonlinear.read(data, name) for name in names for _ in range(2)), strict=True
    )
    starts = np.stack([pair[:, row % 2] for row, pair in enumerate(starts)], axis=1)
    x = x[0] if names == ["Nelson"] else list(x)
    fit = fit_curve(model, x, list(y), list(starts), fixed={"which": np.arange(len(y)) // 2})
    assert fit.ok.all()
    assert_allclose(fit.params[:, :-1], certified, rtol=1e-6)
    for name, found, expected in zip(np.repeat(names, 2), fit.stderr, errors, strict=True):
        assert_allclose(found[:-1], expected, rtol=1e-2 if name == "Lanczos1" else 1e-4)


@pytest.mark.slow
def test_theoph(data):
    def absorbed(t, elimination, absorption, clearance, dose):
        ke, ka = jnp.exp(elimination), jnp.exp(absorption)
        return (
            dose * ke * ka * (jnp.exp(-ke * t) - jnp.exp(-ka * t)) / (ka - ke) / jnp.exp(clearance)
        )

    table = pd.read_csv(data / "theoph.csv").sort_values(["subject", "time_h"])
    t, y, dose = (table[c].to_numpy().reshape(12, -1) for c in ("time_h", "conc", "dose"))
    fit = fit_curve(absorbed, t, y, [-2.5, 0.5, -3], fixed={"dose": dose[:, 0]})
    published = json.loads((data / "published.json").read_text())["theoph"]["by_subject"]
    assert_allclose(fit.params[:, :3], list(published.values()), atol=5.1e-3)
    assert_array_equal(fit.values["dose"], dose[:, 0])
    assert np.isnan(fit.stderr[:, 3]).all()
    assert fit.ok.all()
    assert (fit.dof == 8).all()


def test_bounds_equal_scipy():
    most = np.array([0.4, 0.45, 0.49, 0.6, np.inf, -1])
    fit = fit_curve(
        peak, X, Y, [2, 1.8, 0.3], bounds={"width": (0, most), "centre": (None, 1.9995)}
    )
    assert list(fit.status) == [0] * 5 + [Status.INVALID_INPUT]
    for i in range(5):
        limits = [-np.inf, -np.inf, 0], [np.inf, 1.9995, most[i]]
        expected = optimum(lambda p, i=i: peak(X, *p, np.exp) - Y[i], [2, 1.8, 0.3], bounds=limits)
        assert_allclose(fit.params[i], expected, rtol=1e-7)
        assert_array_equal(np.isnan(fit.stderr[i]), np.isclose(expected, limits[1]))


def test_starts_by_name_by_series_and_from_a_fit():
    plain = fit_curve(peak, X, Y, [2, 1.8, 0.3])
    named = fit_curve(peak, X, Y, {"width": 0.3, "height": Y.max(axis=1), "centre": 1.8})
    assert plain.param_names == ("height", "centre", "width")
    for fit in (named, fit_curve(peak, X, Y, plain.params), pickle.loads(pickle.dumps(plain))):
        assert_allclose(fit.params, plain.params, rtol=1e-8)
    bad = fit_curve(peak, X, Y, {"width": 0.3, "height": [np.nan, np.inf, 2, 2, 2, 2], "centre": 2})
    assert list(bad.status) == [Status.INVALID_INPUT] * 2 + [0] * 4
    assert_allclose(plain.predict(plain.params[:, 1:2], derivative=1), 0, atol=1e-12)
    assert (fit_curve(peak, X, Y, [2, 1.8, 0.3], max_steps=1).status == Status.NOT_CONVERGED).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_parameters_of_any_size(dtype):
    x, y = (1e-10 * X).astype(dtype), (1e20 * Y).astype(dtype)
    fit, plain = fit_curve(peak, x, y, [2e20, 1.8e-10, 3e-11]), fit_curve(peak, X, Y, [2, 1.8, 0.3])
    assert_allclose(fit.params / [1e20, 1e-10, 1e-10], plain.params, rtol=1e-5)
    assert_allclose(fit.stderr / [1e20, 1e-10, 1e-10], plain.stderr, rtol=1e-3)


def test_a_step_into_nan_and_a_singular_sample():
    """The first step takes tau below zero, and at x = 0 the chain rule gives ∞·0."""

    def stretched(x, size, tau, exp=jnp.exp):
        return size * exp(-((x / tau) ** 0.5))

    y = stretched(X, 2, 0.3, np.exp) + NOISE[0]
    fit = fit_curve(stretched, X, y, [1, 30])
    assert_allclose(
        fit.params, optimum(lambda p: stretched(X, *p, np.exp) - y, [2, 0.3]), rtol=1e-7
    )
    assert_allclose(np.ptp(fit.interval(0.0)), np.ptp(fit.param_interval(), axis=0)[0])
    gradient = quick_jit(jax.grad(lambda y: fit_curve(stretched, X, y, [2, 0.3]).params[1]))(y)
    moved = fit_curve(stretched, X, y + 1e-3 * NOISE[1], [1, 30])
    assert_allclose(gradient @ NOISE[1], (moved.params[1] - fit.params[1]) * 1e3, rtol=1e-2)


def test_arctan_survives_the_compiler_options():
    y = np.tile(2 * np.arctan(3 * X), (6, 1))
    fit = fit_curve(lambda x, size, rate: size * jnp.arctan(rate * x), X, y, [2.2, 2.8])
    assert_allclose(fit.params, [[2, 3]] * 6)


def test_a_redundant_parameter_is_singular():
    fit = fit_curve(lambda x, a, b, c: a * b * x + c, X, 2 * X + 1, [1e-6, 1e6, 0])
    assert fit.status == Status.SINGULAR
    assert_allclose(fit.params, [np.nan, np.nan, 1])
    assert_allclose(fit.predict(X), 2 * X + 1)


def test_several_variables_with_gaps():
    def surface(x, a, b):
        return a * jnp.sqrt(x[0] - x[1]) + b

    own = X + NOISE
    y = 2 * np.sqrt(own + 1 - X) + NOISE[::-1]
    own[0, 3] = y[1, 0] = np.nan
    fit = fit_curve(surface, (own.T + 1, X), y.T, [1, 0], axis=0)
    for i in range(2):
        keep = ~np.isnan(own[i] + y[i])
        assert_allclose(fit.params[i], np.polyfit(np.sqrt(own[i] + 1 - X)[keep], y[i, keep], 1))
    assert_allclose(fit.predict(([5.0], [1.0]))[0], fit.params @ [2, 1])


def test_the_model_gets_x_itself_but_for_dates():
    def line(x, slope, intercept):
        return slope * x + intercept

    y = 2.0 * np.arange(30) + 1
    assert_allclose(fit_curve(line, np.arange(1000, 1030), y, [1, 0]).params, [2, -1999])
    days = np.arange("2026-01-01", "2026-01-31", dtype="M8[D]")
    assert_allclose(fit_curve(line, days, y, [1, 0], unit="D").params, [2, 1])


def test_a_closure_is_read_at_the_call(caplog):
    state = {"shift": 0.0}

    def model(x, slope):
        return slope * x + state["shift"]

    first = fit_curve(model, X, X, [0])
    with jax.log_compiles():
        fit_curve(model, X, 2 * X, [0])
    assert "Compiling" not in caplog.text
    state["shift"] = 1e-9
    assert_allclose(fit_curve(model, X, X + 1e-9, [0]).params, 1, rtol=1e-13)
    assert first.predict(0.0) == 0
    state["shift"] = 0.0
    assert_allclose(pickle.loads(cloudpickle.dumps(first)).predict(2.0), 2)


@pytest.mark.usefixtures("x64")
def test_gradients_reach_closures_bounds_and_fixed_values(request):
    y = np.vstack([Y[:2], np.full(30, np.nan)])

    def loss(point):
        weights, most, centre = point[:2], point[2], point[3]

        def model(x, height, centre, width):
            return peak(x, height, centre, width) + jnp.tanh(weights * x).sum()

        fit = fit_curve(
            model, X, y, [3, 0.4], bounds={"width": (0, most)}, fixed={"centre": centre}
        ).filled(0.0)
        return fit.params[:, 0].sum() + fit.predict(1.5).sum() + fit.sse.sum(), fit

    point, gradient = (
        np.array([0.02, -0.01, 0.45, 2.01]),
        quick_jit(jax.value_and_grad(loss, has_aux=True)),
    )
    # The check collects garbage after every trace, so spare it all that exists already.
    gc.freeze()
    request.addfinalizer(gc.unfreeze)
    with jax.checking_leaks():
        (_, fit), slopes = gradient(point)
    values = [[gradient(point + h * step)[0][0] for h in (1e-5, -1e-5)] for step in np.eye(4)]
    assert_allclose(slopes, np.array(values) @ [1, -1] / 2e-5, rtol=1e-5)
    assert_allclose((fit.residuals(X, y)[:2] ** 2).sum(axis=1), fit.sse[:2])


def test_a_model_with_only_a_reverse_derivative():
    exp = jax.custom_vjp(lambda z: jnp.exp(z))
    exp.defvjp(lambda z: (jnp.exp(z),) * 2, lambda value, change: (value * change,))
    fit = fit_curve(lambda x, a, rate: a * exp(rate * x), X, 2 * np.exp(-X), [1, -2])
    assert_allclose(fit.params, [2, -1])


def test_poisson_equals_glm():
    counts = np.random.default_rng(0).poisson(np.exp(2 - X), (6, 30))
    counts[4, 0], counts[5] = -1, 0
    design = np.vander(X, 2)

    def fit(**options):
        return fit_curve(
            lambda x, a, b: jnp.exp(a * x + b), X, counts, [0, 0], loss="poisson", **options
        )

    plain, sandwich = fit(), fit(errors="autocorrelated", lags=3)
    assert plain.status[4] == Status.INVALID_INPUT
    assert not plain.ok[5]
    for i in range(4):
        model = sm.GLM(counts[i], design, sm.families.Poisson())
        glm = model.fit(tol=1e-13)
        expected = [
            *glm.params,
            *glm.bse,
            *glm.pvalues,
            glm.aic,
            glm.bic_llf,
            glm.pearson_chi2 / 28,
        ]
        one = plain[i]
        found = [*one.params, *one.stderr, *one.p_values, one.aic, one.bic, one.reduced_chi2]
        assert_allclose(found, expected, rtol=1e-5, atol=1e-12)
        assert_allclose(one.sse, np.sum(glm.resid_response**2), rtol=1e-6)
        correlated = model.fit(tol=1e-13, cov_type="HAC", cov_kwds={"maxlags": 3})
        assert_allclose(sandwich.stderr[i], correlated.bse, rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda x, a: a * np.exp(x), {}, r"jnp\..*in place of np\."),
        (lambda x, a: a * math.exp(x), {}, r"in place of math\."),
        (lambda x, a: a if x > 0 else x, {}, "jnp.where"),
        (lambda x, a: a * jnp.cumsum(x), {}, "mixes samples"),
        (lambda x, a: a * (x - x.mean()), {}, "mixes samples"),
        (lambda x, a: a * jnp.convolve(x, jnp.ones(3), "same"), {}, "convolution"),
        (lambda x, a: jnp.stack([a, x]), {}, "returns a scalar"),
        (lambda x, a: a * x * 1j, {}, "complex"),
        (lambda x, a, b: a * x + b, {}, "no value for b"),
        (lambda x, a: a * x, {"start": [1, 2]}, "2 entries"),
        (lambda x, a: a * x, {"start": {"b": 1}}, "start names 'b'"),
        (lambda x, a: a * x, {"start": [[1, 2]]}, r"start\['a'\] has shape"),
        (lambda x, a: a * x, {"fixed": {"a": 1}}, "nothing to fit"),
        (lambda x, a: a * x, {"bounds": (0, 1)}, "dict by name"),
        (lambda x, a: a * x, {"bounds": {"a": (1, 0)}}, "lower bound first"),
        (lambda x, *p: p[0] * x, {"start": [1] * 101}, "at most 100"),
        (lambda x, a: a * x, {"loss": "poisson", "sigma": 1}, "leave sigma out"),
    ],
)
def test_mistakes(model, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit_curve(model, X, Y, **({"start": [1]} | options))
