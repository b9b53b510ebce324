"""Moving arrays between the arguments of a function and what it closes over."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array


def substituted(
    leaves: Sequence[Any], positions: Sequence[int], values: Sequence[Any]
) -> list[Any]:
    """`leaves` with other `values` at some `positions`, such as those to differentiate by."""
    replaced = dict(zip(positions, values, strict=True))
    return [replaced.get(i, leaf) for i, leaf in enumerate(leaves)]


def tracers_in(closed: Any) -> list[Any]:
    return [const for const in closed.consts if isinstance(const, jax.core.Tracer)]


def without_tracers(closed: Any) -> Any:
    """The same trace, with its tracers as leading arguments, so that keeping it leaks none.

    It has a copy of its other constants.
    """
    kept = [None if isinstance(c, jax.core.Tracer) else np.array(c) for c in closed.consts]
    if not kept:
        return closed

    def replay(tracers: list[Array], arguments: list[Array]) -> Any:
        given = iter(tracers)
        consts = [next(given) if c is None else c for c in kept]
        return jax.core.eval_jaxpr(closed.jaxpr, consts, *arguments)

    return jax.make_jaxpr(replay)(tracers_in(closed), list(closed.in_avals))


def bind_equation(equation: Any, *operands: Any) -> Any:
    """Apply the primitive of a jaxpr's `equation`, with its parameters, to other `operands`."""
    return equation.primitive.bind(*operands, **equation.primitive.get_bind_params(equation.params))
