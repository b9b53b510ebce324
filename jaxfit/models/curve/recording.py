"""Converting a jaxpr to a program, which holds everything that determines its results.

A jaxpr does not: it refers to mutable arrays and Python callbacks, and JAX traces its custom
derivative rules only when they are first needed.
"""

import enum
import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax.extend.core import Literal
from jax.scipy import special

from jaxfit.models.curve.program import (
    MAX_RULE_DEPTH,
    PUBLIC_FUNCTIONS,
    Operation,
    Program,
    get_attribute_type,
    get_exported_primitives,
    is_inexact,
)
from jaxfit.models.curve.snapshot import take_snapshot
from jaxfit.models.curve.tracing import iterate_jaxprs
from jaxfit.numerics.closures import bind_equation, substituted

_IDENTITIES = {"copy", "device_put", "name", "sharding_constraint", "stage"}

_IMPLIED_PARAMETERS = {"weak_type", "update_jaxpr", "update_consts", "sharding", "out_sharding"}
"""Parameters that a public function sets by itself, or that don't affect values."""

_MISSING_RULE = ("missing_rule",)

Rules = tuple[Program, ...] | None
"""The enclosing custom rules, each recorded without its own rules. None records no rules."""

_jit_programs: WeakKeyDictionary[Any, dict[Rules, Program]] = WeakKeyDictionary()
"""JAX reuses the jaxpr of a jitted function, such as `jnp.where`, so it is recorded only once."""

_library_rules: dict[Any, Any] = {}
"""The rules of JAX's own functions, such as `jax.nn.relu`, which never change."""


class UnsupportedOperationError(Exception):
    """The jaxpr has an operation that a program can't represent."""


@cache
def get_dtype_name(dtype: Any) -> str:
    """Cached, because NumPy builds the name in Python at each access."""
    return dtype.name


def _encode_array(value: Any, dtype: Any) -> Any:
    if isinstance(value, jax.core.Tracer) or not isinstance(dtype, np.dtype):
        raise UnsupportedOperationError(f"a constant of type {type(value).__name__}")
    array = np.asarray(value, dtype)
    return "array", get_dtype_name(dtype), array.shape, array.tobytes()


def _encode_attribute(value: Any) -> Any:
    """The inverse of `decode_attribute`."""
    if value is None or type(value) in (bool, int, str, bytes):
        return value
    if type(value) in (tuple, list):
        return "tuple", *map(_encode_attribute, value)
    if isinstance(value, np.dtype):
        return "dtype", get_dtype_name(value)
    type_name = type(value).__name__
    if get_attribute_type(type_name) is type(value):
        if isinstance(value, tuple):
            fields = zip(value._fields, map(_encode_attribute, value), strict=True)  # type: ignore[attr-defined]
            return "namedtuple", type_name, *fields
        if isinstance(value, enum.Enum):
            return "enum", type_name, value.name
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, float | np.floating):
        return "float", float(value).hex()
    raise UnsupportedOperationError(f"a parameter of type {type_name}")


@cache
def _accepts_keywords(name: str, keywords: tuple[str, ...]) -> bool:
    function = PUBLIC_FUNCTIONS.get(name)
    return function is not None and inspect.signature(function).parameters.keys() >= set(keywords)


def _record_primitive(equation: Any) -> tuple[str, dict[str, Any]]:
    name, parameters = equation.primitive.name, equation.params
    keywords = tuple(
        key
        for key, value in parameters.items()
        if value is not None and key not in _IMPLIED_PARAMETERS
    )
    exported = get_exported_primitives().get(name) is equation.primitive
    if exported and _accepts_keywords(name, keywords):
        return name, {key: _encode_attribute(parameters[key]) for key in keywords}
    if not exported:
        raise UnsupportedOperationError(f"the primitive {name}")
    return "primitive", {
        "primitive": name,
        "parameters": _encode_attribute(sorted(parameters.items())),
    }


def _get_shapes(variables: Sequence[Any]) -> list[Any]:
    return [
        jax.ShapeDtypeStruct(variable.aval.shape, variable.aval.dtype) for variable in variables
    ]


def _trace_rule(function: Callable[..., Any], *shapes: Any) -> Any:
    try:
        return jax.make_jaxpr(function, return_shape=True)(*shapes)
    except Exception as error:
        # The fit may need the rule for fewer operands, or not at all.
        raise UnsupportedOperationError("a custom derivative rule that raises") from error


def _is_library_function(primal: Any) -> bool:
    """Whether `primal` is the body of a `custom_jvp` of JAX itself, and not a wrapper around it."""
    source, name = primal.debug_info.func_src_info, primal.debug_info.func_name
    function = getattr(jax.nn, name, None) or getattr(special, name, None)
    if not isinstance(function, jax.custom_jvp):
        return False
    return inspect.unwrap(function).__code__.co_filename in source and not any(
        equation.params["call_jaxpr"].debug_info.func_name == name
        for part in iterate_jaxprs(primal)
        for equation in part.eqns
        if equation.primitive.name in ("custom_jvp_call", "custom_vjp_call")
    )


class Recorder:
    """Records one jaxpr, and those nested in it."""

    def __init__(self) -> None:
        self.has_custom_vjp = False
        self.has_array_constants = False
        self._inside_vjp_rule = False
        self._uncacheable_count = 0
        """How many items were recorded that may differ at the next call with the same jaxpr."""

    def record_jaxpr(self, jaxpr: Any, rules: Rules = ()) -> Program:
        """Tracers among `jaxpr.consts` must have been made arguments."""
        operations: list[Operation] = []
        indices = {variable: index for index, variable in enumerate(jaxpr.invars)}
        value_count = len(jaxpr.invars)

        def add_constant(value: Any, dtype: Any) -> int:
            nonlocal value_count
            operations.append(("constant", (), (("value", _encode_array(value, dtype)),)))
            value_count += 1
            return value_count - 1

        def get_index(atom: Any) -> int:
            if isinstance(atom, Literal):
                return add_constant(atom.val, atom.aval.dtype)  # type: ignore[attr-defined]
            return indices[atom]

        for variable, value in zip(jaxpr.constvars, jaxpr.consts, strict=True):
            indices[variable] = add_constant(value, variable.aval.dtype)
            self.has_array_constants = True
            self._uncacheable_count += 1
        for equation in jaxpr.eqns:
            operands = tuple(map(get_index, equation.invars))
            name, attributes = self._record_equation(equation, rules)
            operations.append((name, operands, tuple(attributes.items())))
            for variable in equation.outvars:
                indices[variable] = value_count
                value_count += 1
        outputs = tuple(map(get_index, jaxpr.outvars))
        return tuple(operations), outputs

    def _record_function(self, jaxpr: Any, rules: Rules) -> Any:
        return None if jaxpr is None else ("program", self.record_jaxpr(jaxpr, rules))

    def _record_jit(self, jaxpr: Any, rules: Rules) -> Program:
        programs = _jit_programs.setdefault(jaxpr, {})
        if rules in programs:
            return programs[rules]
        count_before = self._uncacheable_count
        program = self.record_jaxpr(jaxpr, rules)
        if self._uncacheable_count == count_before:
            programs[rules] = program
        return program

    def _record_equation(self, equation: Any, rules: Rules) -> tuple[str, dict[str, Any]]:
        parameters = equation.params
        match equation.primitive.name:
            case "jit":
                return "call", {"function": ("jit", self._record_jit(parameters["jaxpr"], rules))}
            case "remat2" | "closed_call" | "eval_jaxpr":
                jaxpr = parameters.get("jaxpr", parameters.get("call_jaxpr"))
                return "call", {"function": self._record_function(jaxpr, rules)}
            case "cond":
                functions = (self._record_function(b, rules) for b in parameters["branches"])
                attributes = {"branches": ("tuple", *functions)}
                if (platforms := parameters.get("branches_platforms")) is None:
                    return "switch", attributes
                return "platform_switch", attributes | {"platforms": _encode_attribute(platforms)}
            case "platform_index":
                return "constant", {"value": _encode_array(0, np.dtype("int32"))}
            case "while":
                return "while", {
                    "condition": self._record_function(parameters["cond_jaxpr"], rules),
                    "body": self._record_function(parameters["body_jaxpr"], rules),
                    "counts": ("tuple", parameters["cond_nconsts"], parameters["body_nconsts"]),
                }
            case "scan":
                return "scan", {
                    "body": self._record_function(parameters["jaxpr"], rules),
                    "counts": ("tuple", *count_scan_operands(equation)),
                    **{
                        k: _encode_attribute(parameters[k]) for k in ("length", "reverse", "unroll")
                    },
                }
            case "custom_linear_solve":
                jaxprs = parameters["jaxprs"]
                if len(jaxprs.solve.outvars) != len(jaxprs.matvec.outvars):
                    raise UnsupportedOperationError("custom_linear_solve with has_aux")
                return "linear_solve", {
                    "functions": ("tuple", *(self._record_function(j, rules) for j in jaxprs)),
                    "counts": ("tuple", *parameters["const_lengths"]),
                }
            case "custom_jvp_call":
                return self._record_custom_jvp(equation, parameters["call_jaxpr"], rules)
            case "call_hi_primitive":
                function = jax.jit(lambda *operands: bind_equation(equation, *operands))
                lowered = function.trace(*_get_shapes(equation.invars)).lojax.jaxpr
                return self._record_custom_jvp(equation, lowered, rules)
            case "custom_vjp_call":
                return self._record_custom_vjp(equation, rules)
            case "pure_callback":
                return self._record_callback(equation)
            case name if name in _IDENTITIES:
                return "identity", {}
        return _record_primitive(equation)

    def _describe_custom_call(self, equation: Any, primal: Any) -> tuple[list[int], dict[str, Any]]:
        """The indices of the differentiable operands, and the attributes other than rules."""
        active = [
            index
            for index, atom in enumerate(equation.invars)
            if index >= equation.params.get("num_consts", 0)
            and is_inexact(atom.aval)
            and not isinstance(atom, Literal)
        ]
        return active, {
            # The rule replaces the derivative of the primal function, so that needs no rules.
            "primal": self._record_function(primal, None),
            "active": ("tuple", *active),
            "output_count": len(equation.outvars),
        }

    def _record_custom_jvp(
        self, equation: Any, primal: Any, rules: Rules
    ) -> tuple[str, dict[str, Any]]:
        active, attributes = self._describe_custom_call(equation, primal)
        if not active or not any(is_inexact(output.aval) for output in equation.outvars):
            return "call", {"function": attributes["primal"]}
        if rules is None or len(rules) > MAX_RULE_DEPTH:
            return "custom_jvp", attributes | {"rule": _MISSING_RULE}
        avals = tuple(atom.aval for atom in equation.invars)
        x64 = jax.dtypes.canonicalize_dtype(float) == np.float64
        key = primal.debug_info.func_src_info, avals, x64, *attributes.values(), rules
        if (rule := _library_rules.get(key)) is None:
            rule = self._record_jvp_rule(equation, active, rules)
            if _is_library_function(primal):
                _library_rules[key] = rule
        return "custom_jvp", attributes | {"rule": rule}

    def _record_jvp_rule(self, equation: Any, active: list[int], rules: tuple[Program, ...]) -> Any:
        def apply_rule(operands: list[Any], tangents: list[Any]) -> Any:
            outputs, output_tangents = jax.jvp(
                lambda *values: bind_equation(equation, *substituted(operands, active, values)),
                [operands[index] for index in active],
                tangents,
            )
            return outputs, list(filter(is_inexact, output_tangents))

        shapes = _get_shapes(equation.invars)
        jaxpr, _ = _trace_rule(apply_rule, shapes, [shapes[index] for index in active])
        # Most rules call their own function, which would otherwise recurse without end.
        key = self.record_jaxpr(jaxpr, None)
        if key in rules:
            return "enclosing_rule", rules.index(key)
        if len(rules) == MAX_RULE_DEPTH:
            return _MISSING_RULE
        return "rule", self.record_jaxpr(jaxpr, (*rules, key))

    def _record_custom_vjp(self, equation: Any, rules: Rules) -> tuple[str, dict[str, Any]]:
        active, attributes = self._describe_custom_call(equation, equation.params["call_jaxpr"])
        if not active:
            return "call", {"function": attributes["primal"]}
        self.has_custom_vjp = True
        self._uncacheable_count += 1
        if rules is None or self._inside_vjp_rule:
            return "custom_vjp", attributes | {"forward": _MISSING_RULE, "backward": _MISSING_RULE}

        def run_forward(*operands: Any) -> Any:
            def compute_outputs(*values: Any) -> Any:
                outputs = bind_equation(equation, *substituted(operands, active, values))
                return list(filter(is_inexact, outputs)), outputs

            differentiable = (operands[index] for index in active)
            _, pullback, outputs = jax.vjp(compute_outputs, *differentiable, has_aux=True)
            return outputs, pullback

        forward, (outputs, pullback) = _trace_rule(run_forward, *_get_shapes(equation.invars))
        backward, _ = _trace_rule(
            lambda pullback, cotangents: pullback(cotangents),
            pullback,
            list(filter(is_inexact, outputs)),
        )
        self._inside_vjp_rule = True
        attributes["forward"] = self._record_function(forward, rules)
        attributes["backward"] = self._record_function(backward, rules)
        self._inside_vjp_rule = False
        return "custom_vjp", attributes

    def _record_callback(self, equation: Any) -> tuple[str, dict[str, Any]]:
        callback = equation.params["callback"]
        argument_indices = callback.in_tree.unflatten(range(len(equation.invars)))
        pickled = take_snapshot((callback.callback_func, argument_indices))
        if pickled is None:
            raise UnsupportedOperationError("a callback that can't be pickled")
        self._uncacheable_count += 1
        return "callback", {
            "pickled": pickled,
            "results": _encode_attribute([(v.aval.shape, v.aval.dtype) for v in equation.outvars]),
            "vmap_method": equation.params["vmap_method"],
        }


def count_scan_operands(equation: Any) -> tuple[int, int]:
    """The numbers of constants and of carried values among the operands of a scan."""
    constants, carry, _ = equation.params["ft_in"].unpack()
    return len(constants), len(carry)
