"""Learn a temperature coefficient that all sensors share, through each sensor's own line."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxfit

rng = np.random.default_rng(0)
time = np.linspace(0, 1, 50)
temperature = rng.normal(0, 1, (200, 50))
readings = rng.normal(0, 1, (200, 1)) * time + 0.7 * temperature + rng.normal(0, 0.1, (200, 50))
readings[::25] = np.nan  # Dead sensors.


def loss(coefficient):
    fit = jaxfit.fit_line(time, readings - coefficient * jnp.asarray(temperature))
    # Without `filled`, the NaN of a dead sensor would spoil the loss and its gradient.
    return fit.filled(0).sse.sum() / fit.count.sum()


step = jax.jit(lambda coefficient: coefficient - 0.4 * jax.grad(loss)(coefficient))
coefficient = jnp.float32(0)
for _ in range(20):
    coefficient = step(coefficient)
print(f"The coefficient is {coefficient:.3f}; the readings were made with 0.7.")
