"""Derivatives of finite models with a singular intermediate value."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from contract import quick_jit
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit
from scipy.special import expit
from scipy.stats import t as student_t

from jaxfit import fit_curve
from jaxfit.numerics.derivative_guards import guard_derivatives

X = np.linspace(0, 100, 2000)

EQUIVALENT_FORMS = {
    "logistic": (
        lambda x, a, w: a / (1 + jnp.exp(-(x - 70) / w)) + w,
        lambda x, a, w: a * jax.nn.sigmoid((x - 70) / w) + w,
    ),
    "sech": (
        lambda x, a, w: a / jnp.cosh((x - 70) / w) ** 2 + w,
        lambda x, a, w: a * (1 - jnp.tanh((x - 70) / w) ** 2) + w,
    ),
    "gompertz": (
        lambda x, a, w: a * jnp.exp(-jnp.exp((70 - x) / w)) + w,
        lambda x, a, w: a * jnp.exp(-jnp.exp(jnp.minimum((70 - x) / w, 10))) + w,
    ),
    "capped": (
        lambda x, a, w: jnp.minimum(jnp.exp((x - 30) / w), a),
        lambda x, a, w: jnp.exp(jnp.minimum((x - 30) / w, jnp.log(a))),
    ),
    "root": (
        lambda x, a, w: a * jnp.sqrt(x / w) + w,
        lambda x, a, w: a * jnp.sqrt(x) / jnp.sqrt(w) + w,
    ),
    "branch": (
        lambda x, a, w: jnp.where(x > 20 * a, ((x - 20 * a) / w) ** 2.5, 0) + w,
        lambda x, a, w: (jnp.maximum(x - 20 * a, 1e-9) / w) ** 2.5 + w,
    ),
}
"""Each model, and the same curve written so that its derivatives are finite."""


@pytest.mark.parametrize("name", EQUIVALENT_FORMS)
def test_guarded_derivatives_equal_those_of_a_stable_form(name):
    model, stable_model = EQUIVALENT_FORMS[name]
    x, params = jnp.asarray(X), jnp.array([2, 0.7])
    guarded = guard_derivatives(lambda values, x, _: model(x, *values), list(params), x, [])

    def differentiate(curve):
        gradient = jax.grad(lambda p: curve(p).mean())
        return jax.jacfwd(curve)(params), gradient(params), jax.jacrev(gradient)(params)

    actual = quick_jit(lambda: differentiate(lambda p: guarded(list(p), x, [])))()
    expected = quick_jit(lambda: differentiate(lambda p: stable_model(x, *p)))()
    for value, reference in zip(actual, expected, strict=True):
        assert_allclose(value, reference, rtol=1e-3, atol=1e-3, equal_nan=False)


def test_a_model_without_singularities_is_not_rewritten():
    def peak(values, x, constants):
        height, width = values
        return height * jnp.exp(-((x / width) ** 2)) / (width * jnp.sqrt(2 * jnp.pi))

    assert guard_derivatives(peak, [jnp.ones(())] * 2, jnp.asarray(X), []) is peak


def logistic(x, height, center, width):
    return height / (1 + jnp.exp(-(x - center) / width))


def stable_logistic(x, height, center, width):
    return height * expit((x - center) / width)


def compute_logistic_jacobian(x, height, center, width):
    share = stable_logistic(x, 1, center, width)
    slope = height * share * (1 - share) / width
    return np.stack([share, -slope, -slope * (x - center) / width], axis=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "x", "truth"), [(np.float64, 10 * X, (2, 800, 1)), (np.float32, X, (2, 70, 0.7))]
)
def test_a_logistic_whose_exponential_overflows(dtype, x, truth):
    y = stable_logistic(x, *truth) + 0.02 * np.random.default_rng(0).normal(size=x.shape)
    fit = fit_curve(logistic, x.astype(dtype), y.astype(dtype), [1.8, truth[1] - 2, 2])
    params, covariance = curve_fit(stable_logistic, x, y, truth, jac=compute_logistic_jacobian)
    assert fit.ok
    assert_allclose(fit.params, params, rtol=1e-5)
    assert_allclose(fit.stderr, np.sqrt(np.diag(covariance)), rtol=1e-3)

    jacobian = compute_logistic_jacobian(x, *params)
    margin = student_t.ppf(0.975, fit.dof) * np.sqrt(np.sum(jacobian @ covariance * jacobian, 1))
    lower, upper = fit.interval(x.astype(dtype))
    assert_allclose((upper - lower) / 2, margin, atol=1e-5)
    assert_allclose(fit.predict(x.astype(dtype), derivative=1), -jacobian[:, 1], atol=1e-4)


@pytest.mark.slow
def test_gradient_through_a_fit_whose_exponential_overflows():
    y = stable_logistic(X, 2, 70, 0.7)
    gradient = quick_jit(jax.grad(lambda y: fit_curve(logistic, X, y, [1.8, 68, 2]).params[2]))(y)
    # With no residuals, the derivative of the optimum is the Jacobian's pseudoinverse.
    assert_allclose(
        gradient, np.linalg.pinv(compute_logistic_jacobian(X, 2, 70, 0.7))[2], atol=1e-5
    )


@pytest.mark.slow
def test_an_overflow_in_one_term_keeps_the_other_terms_derivative():
    def model(x, height, width, xp=jnp):
        return sum(height / xp.cosh((x - center) / width) ** 2 for center in (10, 90))

    y = model(X, 2, 0.7, np) + 0.02 * np.random.default_rng(0).normal(size=X.shape)
    fit = fit_curve(model, X.astype(np.float32), y.astype(np.float32), [1.8, 1])
    params, covariance = curve_fit(lambda x, *p: model(x, *p, np), X, y, [2, 0.7])
    assert_allclose(fit.params, params, rtol=1e-5)
    assert_allclose(fit.stderr, np.sqrt(np.diag(covariance)), rtol=1e-3)
