"""Sums of exponentials: known answers, hard series and the closed forms."""

import json
import re
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from contract import quick_jit
from hard_decays import compare_with_scipy, hard_decay
from numpy.testing import assert_allclose, assert_array_equal
from optional import pd

from jaxfit import Status, fit_exponentials

CLOSED = ["integral", "differential"]
T = np.linspace(0, 3, 60)
TWO = 2 * np.exp(-4 * T) + np.exp(-0.5 * T)


def test_years_as_x():
    x = np.arange(2015.0, 2025)
    fit = fit_exponentials(x, 50 * np.exp(0.4 * (x - 2015)), 1)
    assert fit.ok
    assert_allclose([*fit.params, fit.origin, fit.offset], [50, 0.4, 2015, 0])
    assert_allclose(fit.predict(2030.0, derivative=2), 8 * np.exp(6))
    assert fit_exponentials(x - 2010, np.exp(-x / 500), 1).origin == 0


def test_each_series_of_dates_has_its_own_origin():
    days = np.arange("2026-01-01", "2026-01-21", dtype="M8[D]").reshape(2, 10)
    fit = fit_exponentials(days, np.tile(3 * np.exp(-np.arange(10) / 4), (2, 1)), 1, unit="D")
    assert_array_equal(fit.origin, days[:, 0])
    assert_allclose([fit.amplitudes, fit.time_constants], [[[3], [3]], [[4], [4]]])


def test_not_the_fit_of_the_logarithm():
    fit = fit_exponentials(np.arange(5.0), [100, 50, 25, 12, 1], 1)
    assert_allclose(fit.params, [100.480, -0.71702], rtol=1e-5)
    assert_allclose(fit.time_constant_stderr, fit.stderr[1] / 0.71702**2, rtol=1e-4)


@pytest.mark.slow
def test_a_line_and_a_constant_are_not_exponentials():
    x = np.arange(12.0)
    y = np.stack([1 + 4 * np.exp(-x / 2), 12 - x, 0 * x + 2])
    y = np.vstack([y, np.random.default_rng(0).normal(size=(40, 2)) @ [x, 10 * x**0]])

    def loss(y):
        fit = fit_exponentials(x, y, 1, offset=True)
        return fit.filled(0).rates.sum(), fit

    gradient, traced = quick_jit(jax.grad(loss, has_aux=True))(y)
    for fit in (loss(y)[1], traced):
        assert_allclose(fit.params[0], [4, -0.5, 1], rtol=1e-5)
        assert_array_equal(fit.ok, [True] + [False] * 42)
    jacobian = np.stack([np.exp(-x / 2), 4 * x * np.exp(-x / 2), x**0], axis=1)
    assert_allclose(gradient[0], np.linalg.pinv(jacobian)[1], atol=1e-5)
    assert_array_equal(gradient[1:], 0)


@pytest.mark.parametrize("name", ["Lanczos1", "Lanczos2", "Lanczos3", "MGH17"])
def test_nist(data, name):
    text = (data / "nist_nonlinear" / f"{name}.dat").read_text()
    b, errors = np.array(re.findall(r"b\d+ =\s+\S+\s+\S+\s+(\S+)\s+(\S+)", text), float).T
    first, last = map(int, re.search(r"Data\s+\(lines (\d+) to\s+(\d+)", text).groups())
    y, x = np.loadtxt(text.splitlines()[first - 1 : last]).T
    terms, order = (2, [2, 1, 4, 3, 0]) if name == "MGH17" else (3, [4, 2, 0, 5, 3, 1])
    fit = fit_exponentials(x, y, terms, offset=name == "MGH17")
    assert fit.ok
    assert_allclose([*fit.amplitudes, *-fit.rates, fit.offset][: len(b)], b[order], rtol=1e-6)
    assert_allclose(fit.stderr, errors[order], rtol=1e-2 if name == "Lanczos1" else 1e-4)


@pytest.mark.slow
def test_indometh(data):
    published = json.loads((data / "published.json").read_text())["indometh"]
    table = pd.read_csv(data / "indometh.csv").sort_values(["subject", "time_h"])
    fit = fit_exponentials(*(table[c].to_numpy().reshape(6, -1) for c in ("time_h", "conc")), 2)
    ours = np.stack([fit.amplitudes, np.log(-fit.rates)], axis=-1).reshape(6, 4)
    assert_allclose(ours, list(published["by_subject"].values()), atol=5e-3)
    errors = fit.stderr[0] / [1, 1, *-fit.rates[0]]
    assert_allclose(errors[[0, 2, 1, 3]], published["subject_1"]["stderr"], atol=1e-4)


@pytest.mark.slow
def test_hard_decays_reach_the_optimum():
    rng = np.random.default_rng(0)
    series = [hard_decay(rng, 2, True, longest=64) for _ in range(200)]
    reached, ok = compare_with_scipy(series, 2, True, "f8")
    assert reached.mean() >= 0.995
    assert reached[ok].all()


@pytest.mark.slow
def test_terms_that_the_data_do_not_support():
    noise = np.random.default_rng(0).normal(size=(200, len(T)))
    assert fit_exponentials(T, noise, 2, offset=True).ok.sum() == 0
    merged = fit_exponentials(T, (1 + 5 * T) * np.exp(-2 * T) + 0.01 * noise, 2, offset=True)
    assert abs(merged.amplitudes[merged.ok]).max(initial=0) < 20
    assert merged.ok.mean() < 0.3
    assert_allclose(merged.rmse, 0.01, rtol=0.4)


def test_the_step_limit_keeps_the_best_curve():
    y = [100, 50, 25, 12, 1, 30]
    fit = fit_exponentials(np.arange(6.0), y, 1, max_steps=1)
    assert fit.status == Status.NOT_CONVERGED
    assert np.isnan(fit.stderr).all()
    assert_allclose(fit.sse, np.sum(fit.residuals(np.arange(6.0), y) ** 2))


@pytest.mark.parametrize(
    ("method", "terms", "offset"),
    [
        *(("differential", terms, terms % 2 == 0) for terms in range(1, 6)),
        ("integral", 2, True),
        ("integral", 4, False),
        ("refined", 5, False),
    ],
)
def test_noise_free_on_an_even_grid(method, terms, offset):
    rates = np.array([-9, -4.5, -2, -0.6, 0.4])[-terms:]
    amplitudes = np.array([1, -2, 3, 1.5, 0.5])[-terms:]
    y = np.exp(np.outer(T, rates)) @ amplitudes + 2 * offset
    fit = fit_exponentials(T, y, terms, offset=offset, method=method)
    assert fit.ok
    assert_allclose(fit.params, [*amplitudes, *rates, *[2] * offset], rtol=1e-6)


@pytest.mark.parametrize("method", CLOSED)
def test_closed_forms_on_untidy_samples(method):
    t = np.append(T, T[[3, 30, 30, 31]])
    y = np.tile(2 * np.exp(-4 * t) + np.exp(-0.5 * t), (6, 1))
    y[:2, -4:], y[1, [0, 10, 25, 26]] = np.nan, np.nan
    y[3], y[4], y[5, 3:] = np.exp(-t) * np.cos(5 * t), 1.0, np.nan
    fit = fit_exponentials(t, y, 2, method=method)
    assert_array_equal(
        fit.status[[0, 1, 2, 3, 5]], [0, 0, 0, Status.OSCILLATING, Status.TOO_FEW_POINTS]
    )
    assert not fit.ok[4]
    assert_allclose(fit.params[:3], [[2, 1, -4, -0.5]] * 3, rtol=0.05)
    assert_allclose(fit.sse[1], np.nansum(fit.residuals(t, y)[1] ** 2))
    assert np.isnan([*fit.params[3], *fit.stderr.ravel(), *fit.interval(1.0)[0]]).all()

    y += 1e-5 * np.random.default_rng(0).normal(size=y.shape)
    order = np.random.default_rng(0).permutation(len(t))
    shuffled = fit_exponentials(t[order], y[:, order], 2, method=method)
    assert_allclose(shuffled.params[:3], fit_exponentials(t, y, 2, method=method).params[:3])


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("method", CLOSED)
def test_closed_forms_have_gradients(method):
    rng = np.random.default_rng(0)
    y, step = TWO + 1e-5 * rng.normal(size=(2, 60)), 1e-8 * rng.normal(size=(2, 60))
    y[1, 7] = np.nan

    def loss(y):
        return fit_exponentials(T, y, 2, method=method).params.sum()

    expected = (loss(y + step) - loss(y - step)) / 2
    assert_allclose(np.vdot(jax.jit(jax.grad(loss))(y), step), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"terms": 6}, "terms must be from 1 to 5"),
        ({"method": "prony"}, "method must be one of"),
        ({"offset": 0.5}, "offset says whether"),
        ({"tolerance": 0}, "tolerance must be"),
        ({"method": "integral", "max_steps": 5}, "don't apply"),
    ],
)
def test_mistakes_name_their_cause(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit_exponentials(T, TWO, **{"terms": 2, **options})


@pytest.mark.slow
def test_example_ranks_the_methods(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    errors = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "decay_methods.py"))[
        "errors"
    ]
    assert errors["refined"][-2] < errors["integral"][-2] < errors["differential"][-2]
    assert (tmp_path / "decay_methods.png").exists()
