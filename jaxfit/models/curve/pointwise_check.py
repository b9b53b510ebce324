"""Rejecting a model whose value at one sample depends on the other samples, or on their number.

x.mean() and x.size raise no error for a scalar x, so the model is also traced on vectors.
"""

import math
from contextlib import suppress
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from jaxfit.batch.configuration import disable_strict_checks
from jaxfit.models.curve.recording import count_scan_operands
from jaxfit.models.curve.tracing import POINTWISE_HINT, Call, iterate_jaxprs

_PROBE_LENGTH = 1031
"""A number of samples that no other array in a model is likely to have as a length."""

_MIXING_PREFIXES = ("cum", "conv_", "sort", "rev", "fft", "reduce_window")
"""The primitives that mix values along an axis, and keep its length."""

_LAYOUT_PRIMITIVES = {
    *("broadcast_in_dim", "convert_element_type", "copy", "jit", "reshape", "squeeze", "stage"),
    "transpose",
}
"""The primitives that a pointwise model may use for one shape of x and not for another."""


def _trace_vector(call: Call, length: int) -> Any:
    """The jaxpr for `length` samples, or None if the model accepts no such vector."""

    # An exception that leaves a trace makes JAX retain that trace's NumPy constants.
    def call_or_none(*arguments: Any, **keywords: Any) -> Any:
        with suppress(TypeError, ValueError, IndexError, AssertionError):
            return call.function(*arguments, **keywords)

    jaxpr = call._replace(function=call_or_none).trace((length,))
    return jaxpr if jaxpr.outvars else None


def _count_sample_axes(atoms: Any) -> int:
    shapes = (getattr(atom.aval, "shape", ()) for atom in atoms)
    return max((shape.count(_PROBE_LENGTH) for shape in shapes), default=0)


def _mixes_samples(equation: Any) -> bool:
    name, parameters = equation.primitive.name, equation.params
    input_axes, output_axes = map(_count_sample_axes, (equation.invars, equation.outvars))
    if output_axes < input_axes:
        return True
    if name == "scan" and parameters["length"] == _PROBE_LENGTH:
        return output_axes > 0 and count_scan_operands(equation)[1] > 0
    if not input_axes or not name.startswith(_MIXING_PREFIXES):
        return False
    axis = parameters.get("axis", parameters.get("dimension"))
    return axis is None or equation.invars[0].aval.shape[axis] == _PROBE_LENGTH


def _uses_sample_index(jaxpr: Any) -> bool:
    """Whether an array varies along the sample axis other than through x, as arange(x.size)."""
    for part in iterate_jaxprs(jaxpr):
        for equation in part.eqns:
            parameters = equation.params
            if equation.primitive.name == "iota":
                if parameters["shape"][parameters["dimension"]] == _PROBE_LENGTH:
                    return True
            elif equation.primitive.name == "random_bits" and _PROBE_LENGTH in parameters["shape"]:
                return True
        for array in _get_concrete_arrays(part.consts):
            if (
                _PROBE_LENGTH in array.shape
                and np.diff(array, axis=array.shape.index(_PROBE_LENGTH)).any()
            ):
                return True
    return False


def _get_concrete_arrays(values: Any) -> list[np.ndarray]:
    concrete = (value for value in values if not isinstance(value, jax.core.Tracer))
    return [np.asarray(v) for v in concrete if isinstance(jax.typeof(v).dtype, np.dtype)]


def _summarize_arithmetic(jaxpr: Any) -> list[Any]:
    """The primitives and the values of the constants, without any shape."""
    summary: list[Any] = []
    for part in iterate_jaxprs(jaxpr):
        constants = list(part.consts)
        for equation in part.eqns:
            constants += [atom.val for atom in equation.invars if isinstance(atom, Literal)]
            if equation.primitive.name not in _LAYOUT_PRIMITIVES:
                summary.append((equation.primitive.name, equation.params.get("y")))
                # A scan with no carry is a map, whose length is a shape.
                if equation.primitive.name == "scan" and count_scan_operands(equation)[1]:
                    summary.append(equation.params["length"])
        constants += [atom.val for atom in part.outvars if isinstance(atom, Literal)]
        summary += [np.unique(array).tobytes() for array in _get_concrete_arrays(constants)]
    return summary


def _differs_numerically(call: Call, scalar: Any, pair: Any) -> bool:
    """Whether the jaxprs for one sample and for two give different values at a test point."""
    if any(isinstance(c, jax.core.Tracer) for c in scalar.consts) or scalar.effects:
        return False
    dtype = scalar.in_avals[0].dtype
    parameters = list(np.linspace(0.7, 1.3, call.parameters, dtype=dtype))
    x = np.linspace([0.6, 1.4], [0.9, 1.7], call.variables or 1, dtype=dtype)

    def evaluate(jaxpr: Any, variables: np.ndarray) -> Any:
        return np.ravel(jax.core.eval_jaxpr(jaxpr, jaxpr.consts, *parameters, *variables)[0])

    with jax.ensure_compile_time_eval(), disable_strict_checks():
        expected = np.concatenate([evaluate(scalar, sample) for sample in x.T])
        return not np.allclose(evaluate(pair, x), expected, rtol=1e-4, atol=0, equal_nan=True)


def _depends_on_shape(call: Call, vector: Any) -> bool:
    pair = _trace_vector(call, 2)
    if pair is None or _uses_sample_index(vector):
        return True
    summary = _summarize_arithmetic(pair)
    if summary != _summarize_arithmetic(vector):
        return True
    # Library functions, indexing for one, use other primitives for a scalar than for a vector.
    scalar = call.trace(())
    return summary != _summarize_arithmetic(scalar) and _differs_numerically(call, scalar, pair)


def check_pointwise(call: Call) -> None:
    """Raise `TypeError` if the model, given a vector x, is not a map of its scalar form."""
    vector = _trace_vector(call, _PROBE_LENGTH)
    if vector is None:
        return
    output_size = math.prod(vector.out_avals[0].shape)
    if any(_mixes_samples(equation) for part in iterate_jaxprs(vector) for equation in part.eqns):
        # A model for scalars may sum its terms with no axis, and so return a scalar for a vector.
        if output_size == _PROBE_LENGTH:
            raise TypeError(f"The model mixes samples. {POINTWISE_HINT}")
    elif output_size in (1, _PROBE_LENGTH) and _depends_on_shape(call, vector):
        raise TypeError(f"The model depends on the size or shape of x. {POINTWISE_HINT}")
