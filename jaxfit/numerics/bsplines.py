"""B-splines as one polynomial on each interval between their knots."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.numerics.floats import divide
from jaxfit.numerics.newton import Basis


def spline_pieces(edges: Array, bases: Basis, multiplicity: int) -> Array:
    """Every B-spline's Newton coefficients on every interval: (intervals, degree + 1, splines).

    `bases` holds a basis for each interval. Each inner edge is a knot `multiplicity` times, so
    that degree - multiplicity derivatives meet there. This is Cox and de Boor's recurrence, run on
    coefficients in place of values: (x - t)·φⱼ = (nodeⱼ - t)·φⱼ + φⱼ₊₁/scaleⱼ.
    """
    intervals, degree = bases.nodes.shape
    first = multiplicity * np.arange(intervals)[:, None]

    def knots(offsets: np.ndarray) -> Array:
        """Counted from the last knot at or before each interval."""
        return edges[np.clip(-(-(first + offsets) // multiplicity), 0, intervals)][..., None]

    def padded(array: Array, splines: tuple[int, int], terms: tuple[int, int]) -> Array:
        return jnp.pad(array, ((0, 0), splines, terms))

    # (intervals, the splines that are not zero there, terms)
    pieces = jnp.ones((intervals, 1, 1), edges.dtype)
    for order in range(1, degree + 1):
        left, right = knots(np.arange(order) + 1 - order), knots(np.arange(order) + 1)
        nodes, scales = (part[:, None, :order] for part in bases)
        share = divide(pieces, right - left)
        pieces = (
            padded(share * (nodes - left), (1, 0), (0, 1))
            + padded(share * (right - nodes), (0, 1), (0, 1))
            + padded(share / scales, (1, 0), (1, 0))
            - padded(share / scales, (0, 1), (1, 0))
        )
    spline = np.arange(first[-1, 0] + degree + 1)
    return sum(
        (jnp.where((spline == first + i)[:, None], pieces[:, i, :, None], 0))
        for i in range(degree + 1)
    )  # type: ignore[return-value]
