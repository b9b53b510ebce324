"""Batches spread over several devices. Faking those needs a process of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from contract import MODELS


@pytest.mark.slow
def test_every_model_fits_a_sharded_batch():
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    environment["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
    command = [sys.executable, "-W", "error", Path(__file__)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def check(model, params, x, y):
    for i, row in enumerate(np.asarray(params)):
        used = ~np.isnan(y[i])
        expected = model.solve(x[i, used], y[i, used], np.ones(used.sum()))
        np.testing.assert_allclose(row, expected, rtol=100 * model.rtol)


def collectives(function, *arguments):
    text = jax.jit(function).lower(*arguments).compile().as_text()
    return re.findall(r"all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter", text)


def main():
    jax.config.update("jax_enable_x64", True)
    automatic, explicit = (
        jax.NamedSharding(jax.make_mesh((2,), ("series",), axis_types=(kind,)), jax.P("series"))
        for kind in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit)
    )
    # A line comes below, and the sextic is the cubic's kernel again.
    for model in (model for model in MODELS if model.name not in ("line", "sextic")):
        x, y, _ = (a[:4] for a in model.data())
        y[1, 2] = np.nan
        params = model.fit(*jax.device_put((x, y), automatic)).params
        assert params.sharding.is_equivalent_to(automatic, 2), model.name
        check(model, params, x, y)

    line = next(model for model in MODELS if model.name == "line")
    x, y, _ = line.data(shared=True)
    y = y[:4]

    def use(y):
        fit = line.fit(x, y)
        return fit.params, fit.p_values, fit.interval(x)

    by_hand = jax.shard_map(
        lambda y: [line.fit(x, y).params],
        mesh=automatic.mesh,
        in_specs=automatic.spec,
        out_specs=automatic.spec,
    )
    for function, sharding in [
        (use, explicit),
        (jax.jit(use), explicit),
        (jax.jit(use), automatic),
        (jax.jit(by_hand), automatic),
    ]:
        check(line, function(jax.device_put(y, sharding))[0], np.tile(x, (4, 1)), y)

    for options in ({"loss": "huber"}, {"errors": "autocorrelated"}):
        sharded = line.fit(x, jax.device_put(y, automatic), **options)
        np.testing.assert_allclose(sharded.stderr, line.fit(x, y, **options).stderr, rtol=1e-6)

    def gradient(y):
        return jax.grad(lambda y: line.fit(x, y).params[:, 0].sum())(y)

    # Under `jit`, automatic axes leave the loop behind p-values and intervals to the compiler.
    for sharding, function in [(explicit, use), (automatic, gradient)]:
        spread = jax.device_put(y, sharding)
        assert not collectives(function, spread)
        for field in jax.tree.leaves([use(spread), jax.jit(function)(spread)]):
            assert field.sharding.is_equivalent_to(sharding, field.ndim)
        fit = line.fit(x, spread)
        np.testing.assert_array_equal(fit[3].params, np.asarray(fit.params)[3])
    assert collectives(lambda y: line.fit(x, y).slope.sum(), spread)


if __name__ == "__main__":
    main()
