"""Derivatives of a solution from the equations that it solves, however it was found."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.numerics.floats import power_of_two


def implicit(
    equations: Callable[[Array], Array], solution: Array, held: Array | None = None
) -> Array:
    """`solution`, as a function of whatever `equations` closes over.

    If F(θ, data) = 0 then dθ = -(∂F/∂θ)⁻¹·(∂F/∂data)·d data. For an optimum F is the gradient
    of the cost, so ∂F/∂θ is its full Hessian. This holds to every order, in forward and reverse
    mode, and stores nothing of the search. A `held` parameter has no equation, and keeps whatever
    derivative it came with, such as that of the bound it lies on.
    """
    given = solution
    held = jnp.zeros(solution.shape, bool) if held is None else held

    def residual(params: Array) -> Array:
        return jnp.where(held, params - given, equations(jnp.where(held, given, params)))

    def solve_tangent(linear: Callable[[Array], Array], right: Array) -> Array:
        jacobian = jax.jacfwd(linear)(jnp.zeros_like(right))
        # Parameters may differ in size by many orders, which would mislead the pivoting.
        scale = 1 / power_of_two(jnp.sqrt(jnp.abs(jnp.diagonal(jacobian))))
        return scale * jnp.linalg.solve(scale[:, None] * jacobian * scale, scale * right)

    return lax.custom_root(
        residual, lax.stop_gradient(solution), lambda _, root: root, solve_tangent
    )
