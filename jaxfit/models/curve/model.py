"""A user's function as an immutable value, equal to another only if it computes the same.

A model holds what the function computed at the call of `fit_curve`, so no later change to its
globals or closure, and no tracer among those, reaches the result or a copy of it.
"""

import gc
import hashlib
import marshal
import pickle
import uuid
from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.models.curve.pointwise_check import check_pointwise
from jaxfit.models.curve.program import Program, run_program
from jaxfit.models.curve.recording import Recorder, UnsupportedOperationError, get_dtype_name
from jaxfit.models.curve.snapshot import compute_code_key, take_snapshot
from jaxfit.models.curve.tracing import Call, iterate_jaxprs, trace_one_sample
from jaxfit.numerics.closures import tracers_in, without_tracers
from jaxfit.numerics.pointwise import forward_too

_FORMAT_VERSION = 1
_CACHE_SIZE = 256

_Recording = tuple[tuple[str, ...], Program]
"""The dtypes of a program's arguments, and the program."""

_models: OrderedDict[Hashable, "Model"] = OrderedDict()
"""Recent models, so that a repeated call skips the pointwise check and the float32 trace."""


@dataclass(frozen=True)
class Model:
    """A function of the tracers that the user's function closed over, the parameters and x."""

    digest: bytes
    name: str
    variables: int | None
    reverse_only: bool
    input_dtypes: tuple[tuple[str, ...], ...] = field(compare=False, repr=False)
    """For float32 and for float64 data, as are `programs`."""
    programs: tuple[Program, ...] = field(compare=False, repr=False)

    def __call__(self, values: list[Array], x: Array, constants: list[Array]) -> Array:
        def evaluate_sample(values: list[Array], x: Array, constants: list[Array]) -> Array:
            index = int(x.dtype == jnp.float64)
            operands = [*constants, *values, *(x if x.ndim else [x])]
            pairs = zip(operands, self.input_dtypes[index], strict=True)
            (y,) = self._evaluate(index, [jnp.asarray(operand, dtype) for operand, dtype in pairs])
            return jnp.asarray(y, x.dtype).reshape(())

        function = forward_too(evaluate_sample) if self.reverse_only else evaluate_sample
        return jax.vmap(function, (None, -1, None))(values, x, constants)

    def _evaluate(self, index: int, arguments: list[Array]) -> list[Array]:
        return run_program(self.programs[index], (), *arguments)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return load_model, (_FORMAT_VERSION, *self._get_header(), self.programs)

    def _get_header(self) -> tuple[Any, ...]:
        return self.digest, self.name, self.variables, self.reverse_only, self.input_dtypes


@dataclass(frozen=True, eq=False)
class OpaqueModel(Model):
    """A model that no program can represent. Its `digest` is random, so it shares no code.

    It holds JAX's own traces, and pickles as the snapshot of the function taken at the call.
    """

    snapshot: bytes | None = field(repr=False)
    checksum: tuple[str, bytes] = field(repr=False)
    """JAX's version, and the result of `_hash_jaxpr` for the float64 trace."""

    @cached_property
    def jaxprs(self) -> tuple[Any, ...]:
        """Set at the call. After unpickling, the snapshot is traced again."""
        assert self.snapshot is not None
        jaxprs = _trace_both_dtypes(pickle.loads(self.snapshot))
        version, expected = self.checksum
        if version == jax.__version__ and _hash_jaxpr(jaxprs[1]) != expected:
            raise ValueError(
                f"The unpickled model {self.name} no longer computes what was fitted: a module or"
                " class that it uses has changed. Restore that, or fit again."
            )
        return jaxprs

    def _evaluate(self, index: int, arguments: list[Array]) -> list[Array]:
        jaxpr = self.jaxprs[index]
        return jax.core.eval_jaxpr(jaxpr, jaxpr.consts, *arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.snapshot is None:
            raise TypeError(
                f"This fit can't be pickled: its model {self.name} has to be stored as a Python"
                " function, and refers to a tracer or another unpicklable object. Store fit.params."
            )
        return OpaqueModel, (*self._get_header(), (), self.snapshot, self.checksum)


def load_model(format_version: int, *fields: Any) -> Model:
    """Pickles refer to this function by name."""
    if format_version != _FORMAT_VERSION:
        raise pickle.UnpicklingError(
            f"This fit's model has format version {format_version}. Upgrade jaxfit to load it."
        )
    return Model(*fields)


def _unpickled(call: Call) -> Model:
    """Pickles that hold the user's function, and no program, refer to this function by name."""
    try:
        return read_model(call)[0]
    except TypeError:
        # Version 0.1.0 accepted a model that depends on the shape of x, and gave it a scalar.
        return _make_opaque_model(call, _trace_both_dtypes(call), take_snapshot(call))


def _compute_digest(programs: Any) -> bytes:
    # From version 3, marshal's output depends on which equal objects are identical.
    return hashlib.sha256(marshal.dumps(programs, 2)).digest()


def _hash_jaxpr(jaxpr: Any) -> bytes:
    """A hash of the printed form and the constants, which omits callbacks and custom rules."""
    digest = hashlib.sha256(jaxpr.pretty_print(use_color=False).encode())
    for part in iterate_jaxprs(jaxpr):
        for constant in part.consts:
            if isinstance(constant.dtype, np.dtype):
                digest.update(np.asarray(constant).tobytes())
    return digest.digest()


def _trace_both_dtypes(call: Call) -> tuple[Any, ...]:
    jaxprs = []
    for x64 in (True, False):
        with jax.enable_x64(x64):
            jaxprs.append(without_tracers(trace_one_sample(call)))
    return tuple(reversed(jaxprs))


def _get_name(call: Call) -> str:
    name = getattr(call.function, "__name__", "")
    return name if name.isidentifier() else "model"


def _get_input_dtypes(jaxpr: Any) -> tuple[str, ...]:
    return tuple(get_dtype_name(aval.dtype) for aval in jaxpr.in_avals)


def _record(jaxpr: Any, recorder: Recorder) -> _Recording:
    return _get_input_dtypes(jaxpr), recorder.record_jaxpr(jaxpr)


def _make_model(call: Call, recordings: tuple[_Recording, ...], recorder: Recorder) -> Model:
    digest, (dtypes, programs) = _compute_digest(recordings), zip(*recordings, strict=True)
    return Model(digest, _get_name(call), call.variables, recorder.has_custom_vjp, dtypes, programs)


def _make_opaque_model(call: Call, jaxprs: tuple[Any, ...], snapshot: bytes | None) -> Model:
    model = OpaqueModel(
        digest=uuid.uuid4().bytes,
        name=_get_name(call),
        variables=call.variables,
        reverse_only="custom_vjp" in jaxprs[1].pretty_print(use_color=False),
        input_dtypes=tuple(map(_get_input_dtypes, jaxprs)),
        programs=(),
        snapshot=snapshot,
        checksum=(jax.__version__, _hash_jaxpr(jaxprs[1])),
    )
    vars(model)["jaxprs"] = jaxprs
    return model


def _read_traced_closure(call: Call) -> tuple[Model, list[Any]]:
    """For a function that closes over tracers, which fix the precision."""
    check_pointwise(call)
    closed = trace_one_sample(call)
    jaxprs, recorder = (without_tracers(closed),) * 2, Recorder()
    try:
        model = _make_model(call, (_record(jaxprs[0], recorder),) * 2, recorder)
    except UnsupportedOperationError:
        model = _make_opaque_model(call, jaxprs, None)
    return model, tracers_in(closed)


def _complete_model(call: Call, recording64: _Recording, recorder: Recorder) -> Model:
    """Check the model, and record it in float32 too."""
    with jax.enable_x64(True):
        check_pointwise(call)
    # While any jaxpr holds a NumPy constant, JAX reuses its conversion of that array, whatever the
    # precision or the array's contents are by then. Jaxprs may be part of reference cycles.
    if recorder.has_array_constants:
        gc.collect()
    with jax.enable_x64(False):
        recording32 = _record(trace_one_sample(call), recorder)
    if recorder.has_array_constants:
        gc.collect()
    return _make_model(call, (recording32, recording64), recorder)


def _get_cached_model(call: Call, recording64: _Recording, recorder: Recorder) -> Model:
    # One trace doesn't show what the code does for another shape or dtype, so the key has both.
    key = _compute_digest(recording64), compute_code_key(call.function), _get_name(call), call[1:]
    cached = _models.pop(key, None)
    model = _models[key] = cached or _complete_model(call, recording64, recorder)
    if len(_models) > _CACHE_SIZE:
        _models.popitem(last=False)
    return model


def _read_opaque(call: Call, has_effects: bool) -> Model:
    with jax.enable_x64(True):
        check_pointwise(call)
    snapshot = take_snapshot(call)
    # JAX traces custom rules later, so they must belong to a copy. Side effects must not.
    if snapshot is not None and not has_effects:
        call = pickle.loads(snapshot)
    return _make_opaque_model(call, _trace_both_dtypes(call), snapshot)


def read_model(call: Call) -> tuple[Model, list[Any]]:
    """The model, and the traced arrays that it closes over."""
    # Constants that round alike in float32 may differ in float64, which NumPy data is fitted in.
    with jax.enable_x64(True):
        jaxpr = trace_one_sample(call)
    if tracers_in(jaxpr):
        del jaxpr
        return _read_traced_closure(call)
    recorder, has_effects = Recorder(), bool(jaxpr.effects)
    with suppress(UnsupportedOperationError):
        with jax.enable_x64(True):
            recording64 = _record(jaxpr, recorder)
        del jaxpr
        return _get_cached_model(call, recording64, recorder), []
    return _read_opaque(call, has_effects), []
