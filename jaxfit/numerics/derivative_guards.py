"""Finite derivatives for a function that is finite, but has a singular intermediate value.

The chain rule gives 0·∞ in the tail of 1/(1 + exp(z)), at x = 0 in √(x/c), and in reverse mode in
the unselected branch of a `where`. One NaN term then invalidates the sum that it is part of. So
the function's jaxpr is evaluated with `stop_gradient` around each primitive, at only the samples
where that primitive is singular. Values are unchanged, and the guard holds for derivatives of
every order, in forward and reverse mode.
"""

from collections.abc import Callable
from enum import IntEnum
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Literal

from jaxfit.numerics.closures import bind_equation
from jaxfit.numerics.floats import settled
from jaxfit.numerics.pointwise import Function

_SINGULARITIES: dict[str, Callable[..., Array]] = {
    "sqrt": lambda u: u == 0,
    "cbrt": lambda u: u == 0,
    "pow": lambda base, _: base == 0,
    "asin": lambda u: jnp.abs(u) == 1,
    "acos": lambda u: jnp.abs(u) == 1,
    "acosh": lambda u: u == 1,
    "atan2": lambda u, v: (u == 0) & (v == 0),
}
"""Where each primitive has a finite value and a non-finite derivative."""

_UNBOUNDED = {"exp", "exp2", "expm1", "sinh", "cosh", "log", "log1p", "atanh", "rsqrt", "lgamma"}
"""Further primitives whose result can be non-finite for finite operands."""

_PRODUCTS = {"mul", "div", "square", "integer_pow"}

_LINEAR = {"add", "sub", "neg", "reduce_sum", "broadcast_in_dim", "reshape", "convert_element_type"}

_SATURATING = {"tanh", "atan", "erf", "erfc", "logistic", "max", "min"}
"""Primitives with a zero derivative by a huge operand, unless they return that operand."""


class _Kind(IntEnum):
    """What a value depends on. A result has at least the greatest kind of its operands."""

    CONSTANT = 0
    PARAMETER = 1
    SAMPLE = 2
    UNBOUNDED = 3
    """It depends on x, and may be non-finite at some samples."""


class _Value(NamedTuple):
    array: Any
    kind: _Kind


def _infer_kind(equation: Any, operands: list[_Value]) -> _Kind:
    name = equation.primitive.name
    kind = max((operand.kind for operand in operands), default=_Kind.CONSTANT)
    is_unbounded = (
        name in _UNBOUNDED
        or name in _SINGULARITIES
        or (name == "div" and operands[1].kind >= _Kind.SAMPLE)
        or (name == "integer_pow" and not 0 <= equation.params["y"] <= 3)
    )
    return _Kind.UNBOUNDED if is_unbounded and kind == _Kind.SAMPLE else kind


def _interpret_jaxpr(
    closed: Any, arguments: list[_Value], apply: Callable[[Any, list[_Value]], list[Any]]
) -> list[_Value]:
    """Call `apply(equation, operands)` for each equation, with nested `jit` calls inlined."""
    jaxpr, constants = closed.jaxpr, [_Value(const, _Kind.CONSTANT) for const in closed.consts]
    scope = dict(zip([*jaxpr.constvars, *jaxpr.invars], constants + arguments, strict=True))

    def read_atom(atom: Any) -> _Value:
        return _Value(atom.val, _Kind.CONSTANT) if isinstance(atom, Literal) else scope[atom]

    for equation in jaxpr.eqns:
        operands = [read_atom(atom) for atom in equation.invars]
        if equation.primitive.name == "jit":
            results = _interpret_jaxpr(equation.params["jaxpr"], operands, apply)
        else:
            kind = _infer_kind(equation, operands)
            results = [_Value(array, kind) for array in apply(equation, operands)]
        scope.update(zip(equation.outvars, results, strict=True))
    return [read_atom(atom) for atom in jaxpr.outvars]


def _trace_function(
    function: Function, values: list[Array], x: Array, constants: Any
) -> tuple[Any, list[_Value]]:
    """The function's jaxpr, and its flat arguments."""
    groups = (values, _Kind.PARAMETER), (x, _Kind.SAMPLE), (constants, _Kind.PARAMETER)
    arguments = [_Value(leaf, kind) for tree, kind in groups for leaf in jax.tree.leaves(tree)]
    # A new callable, so that JAX's trace cache keeps no reference to `function`.
    return jax.make_jaxpr(partial(function))(values, x, constants), arguments


def _can_hide_singularity(equation: Any, operands: list[_Value]) -> bool:
    """Whether the result can be finite where its derivative is not."""
    name = equation.primitive.name
    if name in _SINGULARITIES:
        return any(operand.kind > _Kind.CONSTANT for operand in operands)
    if name == "div":
        return operands[1].kind == _Kind.UNBOUNDED
    if name in _LINEAR or (name in _PRODUCTS and equation.params.get("y", 0) >= 0):
        return False
    return any(operand.kind == _Kind.UNBOUNDED for operand in operands)


def _stop_gradient_where(mask: Array, value: _Value) -> Any:
    if value.kind == _Kind.CONSTANT:
        return value.array
    return jnp.where(mask, lax.stop_gradient(value.array), value.array)


def _is_huge(array: Array) -> Array:
    """Whether `array` is so near overflow that its tangent may have overflowed."""
    info = jnp.finfo(array.dtype)
    return jnp.abs(array) > info.max * info.eps**1.5


def _apply_guarded(overflow_only: bool, equation: Any, operands: list[_Value]) -> list[Any]:
    primitive, kind = equation.primitive, _infer_kind(equation, operands)
    name, arrays = primitive.name, [operand.array for operand in operands]
    bind = partial(bind_equation, equation)
    if primitive.multiple_results:
        return list(bind(*arrays))
    if kind == _Kind.CONSTANT or not jnp.issubdtype(equation.outvars[0].aval.dtype, jnp.inexact):
        return [bind(*arrays)]
    if name in _SATURATING:
        for i, operand in enumerate(operands):
            if operand.kind == _Kind.UNBOUNDED:
                arrays[i] = _stop_gradient_where(_is_huge(operand.array), operand)
        return [bind(*arrays)]
    is_nonlinear = name in _UNBOUNDED or name in _PRODUCTS
    if not (name in _SINGULARITIES or (is_nonlinear and kind == _Kind.UNBOUNDED)):
        return [bind(*arrays)]

    arrays = lax.stop_gradient(arrays)
    result = bind(*arrays)
    is_negligible = jnp.abs(result) < jnp.finfo(result.dtype).eps ** 2
    masks = [~jnp.isfinite(result)]
    for array, operand in zip(arrays, operands, strict=True):
        if operand.kind == _Kind.UNBOUNDED and jnp.issubdtype(array.dtype, jnp.inexact):
            masks.append(jnp.isinf(array) | (_is_huge(array) & is_negligible))
    if name in _SINGULARITIES and not overflow_only:
        masks.append(_SINGULARITIES[name](*arrays))
    mask = reduce(jnp.logical_or, masks)
    # Masking the operands discards NaN cotangents, and masking the result discards NaN tangents.
    result = bind(*(_stop_gradient_where(mask, operand) for operand in operands))
    return [_stop_gradient_where(mask, _Value(result, kind))]


def guard_derivatives(
    function: Function, values: list[Array], x: Array, constants: Any, overflow_only: bool = False
) -> Function:
    """`function` with guarded primitives, or itself if it needs none for arguments like these.

    With `overflow_only`, a derivative that is truly infinite, as that of √x at 0, is not set to 0.
    """
    findings = []

    def inspect_equation(equation: Any, operands: list[_Value]) -> list[None]:
        findings.append(_can_hide_singularity(equation, operands))
        return [None] * len(equation.outvars)

    def evaluate_guarded(values: list[Array], x: Array, constants: Any) -> Array:
        traced = _trace_function(function, values, x, constants)
        (result,) = _interpret_jaxpr(*traced, partial(_apply_guarded, overflow_only))
        return jnp.asarray(result.array)

    _interpret_jaxpr(*_trace_function(function, values, x, constants), inspect_equation)
    return evaluate_guarded if any(findings) else function


def isolate_quotients(function: Function) -> Function:
    """`function`, whose quotients and their tangents no compiler may regroup with later factors.

    Reassociation can turn the derivative of (x/w)² into a multiple of (1/w)², which underflows
    for a large w although the derivative is in range.
    """

    def apply_isolated(equation: Any, operands: list[_Value]) -> list[Any]:
        result = bind_equation(equation, *(operand.array for operand in operands))
        if equation.primitive.name == "div" and jnp.issubdtype(result.dtype, jnp.floating):
            return [settled(result)]
        return list(result) if equation.primitive.multiple_results else [result]

    def evaluate_isolated(values: list[Array], x: Array, constants: Any) -> Array:
        (result,) = _interpret_jaxpr(
            *_trace_function(function, values, x, constants), apply_isolated
        )
        return jnp.asarray(result.array)

    return evaluate_isolated
