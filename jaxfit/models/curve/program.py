"""A traced function as plain data, and its interpreter.

A program consists of tuples, strings, bytes and integers only. It is immutable, compares by value,
and pickles without naming a class of JAX. Pickled fits contain programs, so the layout below and
the meaning of each operation must stay backward compatible.

    program      (operations, output indices)
    operation    (name, operand indices, ((keyword, attribute), ...))
    attribute    None, a bool, int, str or bytes, or (tag, *contents); see `decode_attribute`

An index refers to the list of values: the program's arguments, then each operation's results.
"""

import pickle
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive, primitives

Operation = tuple[str, tuple[int, ...], tuple[tuple[str, Any], ...]]
Program = tuple[tuple[Operation, ...], tuple[int, ...]]
Function = Callable[..., list[Any]]
"""From arrays to a list of arrays."""

MAX_RULE_DEPTH = 6
"""The most levels of custom derivative rules that a program holds, unless they form a cycle."""

_LAX_NAMES = """
    abs acos acosh add asin asinh atan atan2 atanh bessel_i0e bessel_i1e bitcast_convert_type
    broadcast_in_dim cbrt ceil clamp complex conv_general_dilated convert_element_type cos cosh
    cumlogsumexp cummax cummin cumprod cumsum digamma div dot_general eq erf erf_inv erfc exp exp2
    expm1 fft floor gather ge gt igamma igammac imag integer_pow is_finite le lgamma log log1p log2
    logistic lt max min mul ne neg nextafter pad polygamma pow real reduce_and reduce_max reduce_min
    reduce_or reduce_precision reduce_prod reduce_sum rem reshape rev round rsqrt scatter select_n
    shift_left shift_right_arithmetic shift_right_logical sign sin sinh slice split sqrt square
    squeeze stop_gradient sub tan tanh tile transpose unstack zeta
"""

PUBLIC_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(lax, name) for name in _LAX_NAMES.split() if hasattr(lax, name)},
    **{name: getattr(lax, f"bitwise_{name}") for name in ("and", "not", "or", "xor")},
    **{f"scatter-{name}": getattr(lax, f"scatter_{name}") for name in ("add", "max", "min", "mul")},
    "add_any": lax.add,
    "argmax": lambda x, axes, index_dtype: lax.argmax(x, axes[0], index_dtype),
    "argmin": lambda x, axes, index_dtype: lax.argmin(x, axes[0], index_dtype),
    "concatenate": lambda *arrays, dimension: lax.concatenate(arrays, dimension),
    "dynamic_slice": lambda x, *start, slice_sizes: lax.dynamic_slice(
        x, start, slice_sizes, allow_negative_indices=False
    ),
    "dynamic_update_slice": lambda x, update, *start: lax.dynamic_update_slice(
        x, update, start, allow_negative_indices=False
    ),
    "iota": lambda dtype, shape, dimension: lax.broadcasted_iota(dtype, shape, dimension),
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "regularized_incomplete_beta": lax.betainc,
    "sort": lambda *arrays, dimension, is_stable, num_keys: lax.sort(
        arrays, dimension, is_stable, num_keys
    ),
    "stack": lambda *arrays, axis: jnp.stack(arrays, axis),
}
"""For a primitive's name, its equivalent in JAX's public API, which outlives its parameters."""


@cache
def get_exported_primitives() -> dict[str, Primitive]:
    """The primitives that any process can look up by name."""
    members = (value for module in (primitives, lax, lax.linalg) for value in vars(module).values())
    return {value.name: value for value in members if isinstance(value, Primitive)}


def get_attribute_type(name: str) -> Any:
    """The public enum or named tuple of this name, or None."""
    return getattr(lax, name, None) or getattr(lax.linalg, name, None)


def decode_attribute(attribute: Any, rules: tuple[Any, ...]) -> Any:
    match attribute:
        case ("tuple", *items):
            return tuple(decode_attribute(item, rules) for item in items)
        case ("float", digits):
            return float.fromhex(digits)
        case ("dtype", name):
            return jnp.dtype(name)
        case ("array", dtype, shape, data):
            return np.frombuffer(data, jnp.dtype(dtype)).reshape(shape)
        case ("enum", type_name, member):
            return getattr(get_attribute_type(type_name), member)
        case ("namedtuple", type_name, *fields):
            values = {key: decode_attribute(value, rules) for key, value in fields}
            return get_attribute_type(type_name)(**values)
        case ("program", program):
            return partial(run_program, program, rules)
        case ("jit", program):
            return partial(_run_jitted, program, rules)
        case ("rule", program):
            return partial(run_program, program, (*rules, program))
        case ("enclosing_rule", index):
            return partial(run_program, rules[index], rules[: index + 1])
        case ("missing_rule",):
            return _raise_missing_rule
    return attribute


def _raise_missing_rule(*arguments: Any) -> Any:
    raise ValueError(
        "This derivative needs more nested custom rules than a fit stores:"
        f" {MAX_RULE_DEPTH} levels of custom_jvp, or one of custom_vjp. Use a lower order."
    )


def _run_switch(index: Any, *operands: Any, branches: Sequence[Function]) -> Any:
    return lax.switch(index, branches, *operands)


def _run_platform_switch(
    _: Any, *operands: Any, branches: Sequence[Function], platforms: Sequence[Any]
) -> Any:
    pairs = zip(platforms, branches, strict=True)
    by_platform = {name: branch for names, branch in pairs for name in names or ("default",)}
    return lax.platform_dependent(*operands, **by_platform)


def _split_operands(operands: Sequence[Any], counts: Sequence[int]) -> list[list[Any]]:
    """Groups of `counts` operands, and then the remainder."""
    ends = np.cumsum(counts).tolist()
    return [list(operands[a:b]) for a, b in zip([0, *ends], [*ends, None], strict=True)]


def _run_while(*operands: Any, condition: Function, body: Function, counts: Sequence[int]) -> Any:
    condition_constants, body_constants, initial = _split_operands(operands, counts)
    return lax.while_loop(
        lambda carry: condition(*condition_constants, *carry)[0],
        lambda carry: body(*body_constants, *carry),
        initial,
    )


def _run_scan(*operands: Any, body: Function, counts: Sequence[int], **options: Any) -> Any:
    constants, initial, sequences = _split_operands(operands, counts)

    def run_step(carry: list[Any], items: list[Any]) -> Any:
        outputs = body(*constants, *carry, *items)
        return outputs[: len(carry)], outputs[len(carry) :]

    carry, stacked = lax.scan(run_step, initial, sequences, **options)
    return [*carry, *stacked]


def _run_linear_solve(*operands: Any, functions: Sequence[Any], counts: Sequence[int]) -> Any:
    *constants, right_side = _split_operands(operands, counts)
    matvec, _, solve, transpose_solve = (
        function and partial(function, *values)
        for function, values in zip(functions, constants, strict=True)
    )
    return lax.custom_linear_solve(
        lambda vector: matvec(*vector),
        right_side,
        lambda _, vector: solve(*vector),
        transpose_solve and (lambda _, vector: transpose_solve(*vector)),
    )


def is_inexact(value: Any) -> bool:
    return bool(jnp.issubdtype(value.dtype, jnp.inexact))


def _run_custom_jvp(
    *operands: Any, primal: Function, rule: Function, active: Sequence[int], output_count: int
) -> Any:
    """`rule` takes the operands and the tangents of the `active` ones.

    It returns the outputs, and then the tangents of the inexact ones.
    """
    function = jax.custom_jvp(lambda *arguments: primal(*arguments))

    @function.defjvp
    def apply_rule(primals: Any, tangents: Any) -> Any:
        results = rule(*primals, *(tangents[index] for index in active))
        outputs, remaining = results[:output_count], iter(results[output_count:])
        return outputs, [
            next(remaining) if is_inexact(output) else np.zeros(output.shape, jax.dtypes.float0)
            for output in outputs
        ]

    return function(*operands)


def _run_custom_vjp(
    *operands: Any,
    primal: Function,
    forward: Function,
    backward: Function,
    active: Sequence[int],
    output_count: int,
) -> Any:
    """`forward` returns the outputs and then the residuals.

    `backward` maps the residuals and the inexact outputs' cotangents to those of the `active`
    operands.
    """

    def run_forward(*arguments: Any) -> Any:
        results = forward(*arguments)
        return results[:output_count], results[output_count:]

    def run_backward(residuals: Any, cotangents: Any) -> Any:
        results = backward(*residuals, *filter(is_inexact, cotangents))
        by_index = dict(zip(active, results, strict=True))
        return tuple(by_index.get(index) for index in range(len(operands)))

    function = jax.custom_vjp(lambda *arguments: primal(*arguments))
    function.defvjp(run_forward, run_backward)
    return function(*operands)


def _run_callback(*operands: Any, pickled: bytes, results: Any, vmap_method: str | None) -> Any:
    function, argument_indices = pickle.loads(pickled)

    def call_function(*arrays: Any) -> Any:
        arguments, keywords = jax.tree.map(arrays.__getitem__, argument_indices)
        return jax.tree.leaves(function(*arguments, **keywords))

    shapes = [jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in results]
    return jax.pure_callback(call_function, shapes, *operands, vmap_method=vmap_method)


def _bind_primitive(*operands: Any, primitive: str, parameters: Sequence[tuple[str, Any]]) -> Any:
    return get_exported_primitives()[primitive].bind(*operands, **dict(parameters))


_OPERATIONS: dict[str, Callable[..., Any]] = PUBLIC_FUNCTIONS | {
    "constant": lambda value: value,
    "identity": lambda *operands: operands,
    "call": lambda *operands, function: function(*operands),
    "switch": _run_switch,
    "platform_switch": _run_platform_switch,
    "while": _run_while,
    "scan": _run_scan,
    "linear_solve": _run_linear_solve,
    "custom_jvp": _run_custom_jvp,
    "custom_vjp": _run_custom_vjp,
    "callback": _run_callback,
    "primitive": _bind_primitive,
}


def run_program(program: Program, rules: tuple[Any, ...], *arguments: Any) -> list[Any]:
    """Evaluate `program`. `rules` are the custom rules that enclose it, outermost first."""
    operations, output_indices = program
    values = list(arguments)
    for name, operand_indices, attributes in operations:
        keywords = {key: decode_attribute(value, rules) for key, value in attributes}
        result = _OPERATIONS[name](*(values[index] for index in operand_indices), **keywords)
        values.extend(result if isinstance(result, list | tuple) else [result])
    return [values[index] for index in output_indices]


_run_jitted = jax.jit(run_program, static_argnums=(0, 1))
