"""Matching a caller's `start` and `fixed` to the parameters of their function."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jaxfit.interop.libraries import library
from jaxfit.models.bounds import by_name

MAX_PARAMETERS = 100


class Parameters(NamedTuple):
    names: tuple[str, ...]
    keywords: tuple[str, ...]
    """The last names, which the function must be given by keyword."""
    start: Mapping[str, Any]
    fixed: Mapping[str, Any]


def _entries(start: Any, lengths: range) -> list[Any]:
    """A sequence's entries. An array may also have them on its last axis, as `params` has."""
    shape = getattr(start, "shape", None)
    if isinstance(start, str) or (not hasattr(start, "__len__") if shape is None else not shape):
        raise TypeError(
            f"start must be a sequence in the model's order or a dict by name, not {start!r}."
        )
    if shape is not None and len(shape) > 1 and shape[0] not in lengths and shape[-1] in lengths:
        return [start[..., i] for i in range(shape[-1])]
    if len(start) > MAX_PARAMETERS:
        raise ValueError(
            f"start has {len(start)} entries, but a model has at most {MAX_PARAMETERS} parameters."
            " Give one entry for each parameter: a number, or one value for each series."
        )
    return list(start)


def read_parameters(function: Callable[..., Any], start: Any, fixed: Any) -> Parameters:
    """A parameter that has a default, and neither a start nor a fixed value, keeps its default."""
    if not callable(function):
        raise TypeError(f"model must be a function, model(x, *params), not {function!r}.")
    declared = list(inspect.signature(function).parameters.values())[1:]
    named = [p for p in declared if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    positional = [p.name for p in named if p.kind != p.KEYWORD_ONLY]
    open_ended = any(p.kind == p.VAR_POSITIONAL for p in declared)

    if "param" in getattr(start, "coords", ()) and start["param"].ndim:
        start = {str(name): start.sel(param=name) for name in start["param"].values}
    if library(start) == "polars" and len(start.shape) == 2:
        start = start.to_dict()
    # A DataFrame, or a Series with the names as its index, goes by name too.
    labelled = hasattr(start, "keys") and all(isinstance(key, str) for key in start.keys())  # noqa: SIM118
    start = dict(start) if labelled else start
    if not isinstance(start, Mapping):
        least = sum(p.default is p.empty and p.name in positional for p in named)
        start = _entries(start, range(0) if open_ended else range(least, len(positional) + 1))
    if open_ended:
        total = len(start) if isinstance(start, list) else len({**start, **(fixed or {})})
        positional += [f"p{i}" for i in range(len(positional), total)]
    known = (*positional, *(p.name for p in named if p.kind == p.KEYWORD_ONLY))
    if not known:
        raise TypeError("model must take x and then its parameters, as in model(x, a, b).")
    fixed = by_name("fixed", fixed, known, "0.0")
    required = [p.name for p in named if p.default is p.empty]

    if isinstance(start, list):
        free = [name for name in positional if name not in fixed]
        covers_required = len(start) >= sum(name in required for name in positional)
        order = positional if covers_required and len(start) != len(free) else free
        if len(start) > len(order):
            raise ValueError(
                f"start has {len(start)} entries, but the model takes {len(order)} parameters:"
                f" {', '.join(order)}."
            )
        start = dict(zip(order, start, strict=False))
    start = {k: v for k, v in by_name("start", start, known, "1.0").items() if k not in fixed}
    if missing := [name for name in required if name not in start and name not in fixed]:
        raise ValueError(f"start has no value for {', '.join(missing)}. Give one, or use fixed=.")
    if not start:
        raise ValueError("Every parameter is fixed, which leaves nothing to fit.")
    names = tuple(name for name in known if name in start or name in fixed)
    if len(names) > MAX_PARAMETERS:
        raise ValueError(f"A model takes at most {MAX_PARAMETERS} parameters, not {len(names)}.")
    in_place = sum(a == b for a, b in zip(names, positional, strict=False))
    return Parameters(names, names[in_place:], start, fixed)
