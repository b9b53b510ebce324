"""A fit holds the user's model as it was at the call."""

import copy
import importlib
import pickle
import pickletools
import subprocess
import sys
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.ode import odeint
from jax.scipy import special, stats
from numpy.testing import assert_allclose
from optional import cloudpickle

from jaxfit import fit_curve
from jaxfit.models.curve.model import OpaqueModel, read_model
from jaxfit.models.curve.tracing import Call

X = np.linspace(0.5, 4, 30)
TABLE = np.linspace(0, 5, 6)


def make_model(function):
    return read_model(Call(function, 1, (), None))[0]


def evaluate_model(model, a=1.25, x=0.75, order=0):
    """The value, or a derivative with respect to `a`."""

    def evaluate(a):
        return model([a], jnp.full(1, x, a.dtype), [])[0]

    for _ in range(order):
        evaluate = jax.jacfwd(evaluate)
    return evaluate(jnp.asarray(a))


def copy_by_pickle(value):
    return pickle.loads(pickle.dumps(value))


def make_jvp_function(get_slope):
    function = jax.custom_jvp(lambda z: z * 1.0)
    function.defjvps(lambda tangent, _, z: get_slope(z) * tangent)
    return function


def make_vjp_function(get_slope):
    function = jax.custom_vjp(lambda z: z * 1.0)
    function.defvjp(lambda z: (function(z), z), lambda z, cotangent: (get_slope(z) * cotangent,))
    return function


def apply_callback(function, x):
    shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
    return jax.pure_callback(function, shape, x, vmap_method="expand_dims")


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a: a * jnp.exp(-x) / x.size,
        lambda x, a: a * x / np.prod(x.shape),
        lambda x, a: a * x / len(jnp.atleast_1d(x)),
        lambda x, a: a * x ** (x.size + 1),
        lambda x, a: a / x.size,
        lambda x, a: a * x / min(x.size, 2),
        lambda x, a: a * x * (1 + x.ndim),
        lambda x, a: a * (jnp.sin(x) if x.shape else jnp.cos(x)),
        lambda x, a: a * x / jnp.ones_like(x).sum(),
        lambda x, a: a * x + jnp.arange(x.size).reshape(x.shape),
        lambda x, a: a * x + np.linspace(0, 1, x.size).reshape(x.shape),
        lambda x, a: a * x * np.full(x.shape, 1 / x.size),
        lambda x, a: jax.jit(lambda z: z / z.size)(a * x),
        lambda x, a: lax.fori_loop(0, x.size, lambda _, z: z * a, x),
        lambda x, a: lax.scan(lambda total, z: (total + z,) * 2, a, jnp.atleast_1d(x))[1],
        lambda x, a: a * jnp.subtract.outer(x.ravel(), x.ravel()).sum(axis=1),
        lambda x, a: a * x + jax.random.normal(jax.random.key(0), x.shape),
    ],
)
def test_dependence_on_the_shape_of_x_is_rejected(function):
    with pytest.raises(TypeError, match="A model is pointwise"):
        fit_curve(function, X, X, [1])


def test_an_equal_scalar_trace_does_not_skip_the_pointwise_check():
    make_model(lambda x, a: a * x / 1)
    with pytest.raises(TypeError, match="size or shape"):
        make_model(lambda x, a: a * x / x.size)


RECORDABLE_FUNCTIONS = {
    "broadcast": lambda x, a: a * jnp.ones(x.shape) + np.ones(x.shape) + jnp.zeros_like(x),
    "terms": lambda x, a: jnp.array([a * x, a**2 * x]).mean(),
    "last_axis": lambda x, a: jnp.exp(-a * x[..., None] * TABLE).mean(axis=-1),
    "indexing": lambda x, a: a**2 * jnp.asarray(TABLE)[x.astype(int) + 1],
    "interp": lambda x, a: jnp.interp(a * x, TABLE, TABLE**2) + jnp.polyval(TABLE, a * x),
    "piecewise": lambda x, a: jnp.piecewise(x, [x > 1], [a, lambda z: a**2 * z]),
    "map": lambda x, a: lax.map(lambda z: jnp.sin(a * z), jnp.atleast_1d(x)),
    "nn": lambda x, a: jax.nn.softplus(a * x) * jax.nn.relu(a) + jax.nn.gelu(a * x),
    "special": lambda x, a: special.logit(a / 2) * special.xlogy(x, a) + special.i0(a * x),
    "stats": lambda x, a: stats.norm.cdf(x, a) + jnp.arcsin(x / a),
    "sinc": lambda x, a: jnp.sinc(a - 1.25) + jnp.ldexp(a * x, 2),
    "cond": lambda x, a: lax.cond(x > 0, lambda: a**3, lambda: x),
    "loops": lambda x, a: (
        lax.fori_loop(0, 3, lambda _, z: z * a, x)
        + lax.while_loop(lambda z: jnp.all(z < 2), lambda z: z * a, x)
    ),
    "linalg": lambda x, a: jnp.linalg.solve(jnp.diag(TABLE + a), TABLE * x).sum(),
    "scatter": lambda x, a: jnp.einsum("i,i", jnp.zeros(6).at[1].add(a * x), jnp.sort(a * TABLE)),
    "checkpoint": lambda x, a: jax.checkpoint(jnp.sin)(a * x),
    "root": lambda x, a: lax.custom_root(
        lambda z: z**2 - a * x, x, lambda *_: jnp.sqrt(a * x), lambda g, y: y / g(jnp.ones_like(y))
    ),
}


@pytest.mark.parametrize("name", RECORDABLE_FUNCTIONS)
def test_a_model_repeats_and_pickles_as_plain_data(name):
    function = RECORDABLE_FUNCTIONS[name]
    model = make_model(function)
    assert model == make_model(lambda x, a: function(x, a))
    pickled = pickle.dumps(model, protocol=2)
    names = {argument for code, argument, _ in pickletools.genops(pickled) if code.name == "GLOBAL"}
    assert names == {"jaxfit.models.curve.model load_model", "_codecs encode"}

    def compute_derivatives(evaluate):
        first = jax.jacfwd(evaluate)
        return jax.jit(lambda a: (evaluate(a), first(a), jax.jacfwd(first)(a)))(1.25)

    loaded = pickle.loads(pickled)
    actual = compute_derivatives(lambda a: evaluate_model(loaded, a))
    expected = compute_derivatives(lambda a: function(jnp.float32(0.75), a).reshape(()))
    assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.slow
def test_an_ode_model_repeats_and_pickles():
    def decay(x, a):
        return odeint(lambda y, _, a: -a * y, jnp.ones_like(x), jnp.stack([0 * x, x]), a)[1]

    model = make_model(decay)
    assert model == make_model(decay)
    slope = evaluate_model(copy_by_pickle(model), order=1)
    assert_allclose(slope, -0.75 * np.exp(-0.75 * 1.25), rtol=1e-4)


@pytest.mark.parametrize("make_function", [make_jvp_function, make_vjp_function])
@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["plain", "jit"])
def test_custom_rules_identify_a_model_and_are_read_at_the_call(make_function, wrap):
    state = {}

    def make_current_model(slope):
        state["slope"] = slope
        function = wrap(make_function(lambda _: state["slope"]))
        return make_model(lambda x, a: function(a * x))

    first, second, repeated = map(make_current_model, (2.0, 3.0, 2.0))
    state["slope"] = 10.0
    assert first == repeated != second
    for model, expected in ((first, 1.5), (second, 2.25), (copy_by_pickle(first), 1.5)):
        assert evaluate_model(model, order=1) == expected


def test_a_rule_around_a_library_function_identifies_a_model():
    def make_relu_model(slope):
        function = jax.custom_jvp(jax.nn.relu)
        function.defjvps(lambda tangent, *_: slope * tangent)
        return make_model(lambda x, a: x * (jax.nn.relu(a) + function(a)))

    assert [evaluate_model(make_relu_model(slope), order=1) for slope in (3.0, 7.0)] == [3, 6]


def test_a_rule_inside_a_rule_identifies_a_model():
    def make_nested_model(curvature):
        function = make_jvp_function(make_jvp_function(lambda _: curvature))
        return make_model(lambda x, a: x * function(a))

    models = [make_nested_model(2.0), make_nested_model(3.0)]
    assert models[0] != models[1]
    assert [evaluate_model(model, order=2) for model in models] == [1.5, 2.25]


@pytest.mark.slow
def test_a_derivative_beyond_the_stored_rules_raises():
    def make_exponential(factor):
        function = jax.custom_jvp(lambda z: factor * jnp.exp(2 * z))
        function.defjvps(lambda tangent, _, z: make_exponential(2 * factor)(z) * tangent)
        return function

    model = make_model(lambda x, a: x * make_exponential(1.0)(a))
    assert_allclose(evaluate_model(model, a=0.0, order=6), 0.75 * 2**6)
    with pytest.raises(ValueError, match="lower order"):
        evaluate_model(model, order=7)


@pytest.mark.slow
def test_each_fit_uses_its_own_callback():
    def fit_callback(function):
        return fit_curve(lambda x, a: a * apply_callback(function, x), X, 2 * function(X), [1])

    for function in (np.sin, np.cos):
        fit = fit_callback(function)
        assert_allclose(fit.params, 2)
        assert_allclose(copy_by_pickle(fit).predict(X), 2 * function(X))


@pytest.fixture
def user_module(tmp_path, monkeypatch):
    (tmp_path / "user_models.py").write_text(
        "import numpy as np\n"
        "T = 1.0\n"
        "WEIGHTS = np.ones(2)\n"
        "class Settings:\n"
        "    gain = 1.0\n"
        "def divide(x):\n"
        "    return x / T\n"
        "def scale(x):\n"
        "    return divide(x)\n"
        "def line(x, a):\n"
        "    return Settings.gain * (a * WEIGHTS).mean() * scale(x)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("user_models")
    del sys.modules["user_models"]


def test_copies_of_a_fit_ignore_later_changes(user_module):
    fit = fit_curve(user_module.line, X, 2 * X, [1])
    user_module.T, user_module.Settings.gain = 10.0, 7.0
    user_module.WEIGHTS *= 3
    copies = [copy.deepcopy(fit), copy_by_pickle(fit), pickle.loads(cloudpickle.dumps(fit))]
    jax.clear_caches()
    assert_allclose([item.predict(3.0) for item in (fit, *copies)], 6)


def test_a_numpy_constant_is_read_in_full_precision_at_each_call():
    weights = np.full(2, 0.1)

    def function(x, a):
        return jax.nn.relu(a) * (jnp.asarray(weights) * x).sum()

    for value in (0.1, 0.1, 0.3):
        weights[:] = value
        model = make_model(function)
        with jax.enable_x64(True):
            assert_allclose(evaluate_model(model), 1.25 * 1.5 * value, rtol=1e-14)


def test_a_callback_is_read_at_the_call(user_module):
    def function(x, a):
        return a * apply_callback(user_module.scale, x)

    model = make_model(function)
    assert model == make_model(function)
    user_module.T = 10.0
    assert evaluate_model(model) == evaluate_model(copy_by_pickle(model)) == 1.25 * 0.75
    assert_allclose(evaluate_model(make_model(function)), 0.125 * 0.75, rtol=1e-6)


def test_an_unrecordable_model_shares_no_code_and_keeps_its_values(user_module):
    divide, settings = jax.custom_batching.sequential_vmap(user_module.divide), user_module.Settings

    def function(x, a):
        return settings.gain * a * divide(x)

    model = make_model(function)
    assert isinstance(model, OpaqueModel)
    assert model != make_model(function)
    user_module.T = 10.0
    assert model == copy_by_pickle(model)
    assert evaluate_model(model) == evaluate_model(copy_by_pickle(model)) == 1.25 * 0.75
    settings.gain = 2.0
    assert evaluate_model(copy.deepcopy(model)) == 1.25 * 0.75
    with pytest.raises(ValueError, match="no longer computes"):
        evaluate_model(copy_by_pickle(model))


def test_an_unpicklable_callback_runs_but_does_not_pickle():
    lock = threading.Lock()

    def double(x):
        with lock:
            return 2 * x

    model = make_model(lambda x, a: a * apply_callback(double, x))
    assert evaluate_model(model) == 1.25 * 1.5
    with pytest.raises(TypeError, match="can't be pickled"):
        pickle.dumps(model)


def test_a_repeated_fit_with_custom_rules_does_not_compile(caplog):
    def fit_softplus():
        return fit_curve(lambda x, a: jax.nn.softplus(a * x) + jax.nn.relu(a), X, X, [1])

    fit_softplus()
    with jax.log_compiles():
        assert fit_softplus().ok
    assert "Compiling" not in caplog.text


@pytest.mark.slow
def test_lazy_fits_equal_eager_fits_on_a_cluster():
    import dask
    import dask.array as da
    from distributed import Client

    def fit_powers(y):
        return [fit_curve(lambda x, a: a * x**power, X, y, [1]).params for power in (1, 2)]  # noqa: B023

    y = np.stack([X, X**2])
    lazy = fit_powers(da.from_array(y))
    assert lazy[0].name != lazy[1].name
    assert [item.name for item in fit_powers(da.from_array(y))] == [item.name for item in lazy]
    with Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        assert_allclose(dask.compute(*lazy), fit_powers(y))


@pytest.mark.slow
def test_a_pickled_lambda_loads_in_another_process(tmp_path):
    fit = fit_curve(lambda x, a: jax.nn.softplus(a * x) + jax.nn.relu(a), X, X, [1])
    expected = fit.predict(X), fit.predict(X, derivative=2), *fit.interval(X)
    (tmp_path / "fit.pickle").write_bytes(pickle.dumps((fit, X)))
    script = (
        "import pickle, sys, numpy\n"
        "fit, x = pickle.load(open(sys.argv[1] + '/fit.pickle', 'rb'))\n"
        "values = fit.predict(x), fit.predict(x, derivative=2), *fit.interval(x)\n"
        "numpy.save(sys.argv[1] + '/values.npy', values)\n"
    )
    subprocess.run(
        [sys.executable, "-c", script, tmp_path], check=True, cwd=Path(__file__).parents[1]
    )
    assert_allclose(np.load(tmp_path / "values.npy"), expected)


@pytest.mark.parametrize("name", ["nn", "linalg", "root"])
def test_reverse_derivatives_of_a_model_equal_forward_ones(name):
    model = make_model(RECORDABLE_FUNCTIONS[name])
    gradient = jax.jit(jax.grad(lambda a: evaluate_model(model, a)))(1.25)
    assert_allclose(gradient, jax.jit(lambda a: evaluate_model(model, a, order=1))(1.25), rtol=1e-5)


def test_a_pickle_that_names_the_function_loads():
    """The earlier format: `_unpickled(Call(operator.mul, 1, (), None))`."""
    pickled = (
        b"cjaxfit.models.curve.model\n_unpickled\n"
        b"(cjaxfit.models.curve.tracing\nCall\n(c_operator\nmul\nI1\n(tNtRtR."
    )
    assert evaluate_model(pickle.loads(pickled)) == 1.25 * 0.75
