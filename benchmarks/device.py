"""A million float32 series on JAX's default device, and from host memory. Made for a GPU."""

import functools

import curves
import exponentials
import jax
import jax.numpy as jnp
import numpy as np
from harness import Peer, Row, read

import jaxfit


def both_ways(work, fit, arrays, peers=(), target=None):
    on_device, jitted = [jnp.asarray(array) for array in arrays], jax.jit(lambda *a: read(fit(*a)))
    yield Row(f"{work}, on the device", lambda: jitted(*on_device), arrays, list(peers), target)
    yield Row(f"{work}, from host memory", lambda: read(fit(*arrays)), arrays, [])


def rows(scale):
    # A CPU gets a fiftieth of the batch.
    series = max(int(scale * (20_000 if jax.default_backend() == "cpu" else 1_000_000)), 10)
    rng, x = np.random.default_rng(0), np.linspace(0, 5, 256, dtype=np.float32)
    y = np.float32(0.02) * rng.standard_normal((series, 256), np.float32)
    y += exponentials.curve(x, 1, 1, -4, -0.5)
    own = x + rng.random(y.shape, np.float32) / 100
    cubic = functools.partial(jaxfit.fit_polynomial, degree=3)
    name = f"{series:,} series"
    yield from both_ways(f"Cubic, shared x, {name}", cubic, [x, y])

    some = max(series // 100, 1)
    mapped = jax.jit(jax.vmap(lambda x, y: jnp.polyfit(x, y, 3)))
    part = jnp.asarray(own[:some]), jnp.asarray(y[:some])

    def check(ours, theirs):
        np.testing.assert_allclose(ours[0][:some], theirs, atol=1e-2)

    peer = Peer("jit(vmap(jnp.polyfit))", lambda: mapped(*part), check, share=some / series)
    yield from both_ways(f"Cubic, own x, {name}", cubic, [own, y], [peer], 20)
    yield from both_ways(
        f"Two exponentials, {name}", lambda x, y: jaxfit.fit_exponentials(x, y, 2), [x, y]
    )

    pixels = tuple(np.indices((5, 5), np.float32).reshape(2, 25))
    spots = curves.simulate(curves.spot, pixels, [500, 2, 2, 1, 10], series, 5, np.float32)
    yield from both_ways(
        f"Gaussian spots, {name}", functools.partial(jaxfit.fit_curve, curves.spot, pixels), spots
    )
