"""The keywords that every `fit_*` takes."""

import difflib
import importlib.util
import inspect
import numbers
import operator
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Literal, TypedDict

import numpy as np

Data = Any
"""An array, tensor, table or cube of any supported library, a list, or a list of series."""

Unit = Literal["Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps"]


class SampleOptions(TypedDict, total=False):
    """The keywords of every fit. Those for each sample are (n,), or have the axes of y.

    >>> options = SampleOptions(weights=[1, 1, 4], loss="huber")
    """

    weights: Data | None
    """Relative weights of the squared residuals. A weight of 0 removes the sample."""
    sigma: Data | None
    """The known standard deviation of each y, which makes errors absolute."""
    where: Data | None
    """A boolean mask of the samples to use."""
    axis: int | str | None
    """Where the samples run in y: by default an array's last axis, a table's rows, or x's
    dimension in a DataArray. Every other axis is batch."""
    by: Data | None
    """A key for each row of a long table, or a list of key columns: one fit for each key."""
    progress: bool | None
    """Whether long work shows a progress bar. By default only in a terminal or notebook."""
    loss: Literal["squares", "huber", "tukey", "poisson"] | None
    """What to minimise. "poisson" is for counts, in `fit_exponentials` and `fit_curve`."""
    errors: Literal["independent", "heteroskedastic", "autocorrelated"] | None
    """What the standard errors assume of the noise."""
    lags: int | None
    """How far autocorrelation reaches, in samples. By default chosen for each series."""
    max_steps: int | None
    """In a fit that iterates, the most steps from any one start."""
    tolerance: float | None
    """In a fit that iterates, the error to leave in the parameters, in standard errors."""


class Options(SampleOptions, total=False):
    """The keywords of every fit with one independent variable.

    >>> options = Options(origin="first", unit="D", errors="autocorrelated")
    """

    origin: Data | Literal["first"] | None
    """The x at which u = 0: one value, one for each series, or each series' smallest x.
    By default 0, or for dates the earliest in the call."""
    unit: Unit | None
    """One unit of u, when x holds dates or durations. By default seconds."""


def read_limits(options: Mapping[str, Any]) -> tuple[int | None, float | None]:
    """`max_steps` and `tolerance`, each None if it is left to the model."""
    steps, tolerance = options.get("max_steps"), options.get("tolerance")
    if tolerance is not None and not (
        isinstance(tolerance, numbers.Real) and 0 < float(tolerance) < 1
    ):
        raise ValueError(f"tolerance must be a number between 0 and 1, not {tolerance!r}.")
    return (
        None if steps is None else whole_number("max_steps", steps, 1, 10**6),
        None if tolerance is None else float(tolerance),
    )


_ALIASES = {"w": "weights", "p0": "start", "maxfev": "max_steps"}
"""Keywords of NumPy and SciPy that resemble none of jaxfit's."""


def check_keywords(function: Callable[..., Any], given: Mapping[str, Any], known: Any) -> None:
    """Refuse a keyword that the `TypedDict` `known` lacks, as Python would, and any clash."""
    for name in given.keys() - known.__optional_keys__:
        parameters = inspect.signature(function).parameters.values()
        names = [p.name for p in parameters if p.kind != p.VAR_KEYWORD]
        names += sorted(known.__optional_keys__)
        close = difflib.get_close_matches(_ALIASES.get(name, name), names, 1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise TypeError(
            f"{function.__name__}() got an unexpected keyword argument {name!r}.{hint}"
            f" It takes {', '.join(names)}."
        )
    check_spread(given.get("weights"), given.get("sigma"))


def check_spread(weights: Data | None, sigma: Data | None) -> None:
    if weights is not None and sigma is not None:
        raise ValueError(
            "Give weights or sigma, not both: weights are relative, and sigma is the known"
            " standard deviation of each y (which weights the fit by 1/sigma**2)."
        )


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    """An option that fixes the shape of a computation."""
    try:
        number = operator.index(None if isinstance(value, bool) else value)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(
            f"{name} must be a Python integer, not {value!r}. Under jit, make it a static argument."
        ) from None
    if not least <= number <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {number}.")
    return number


def one_of(name: str, value: Any, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


@cache
def _has_tqdm() -> bool:
    return importlib.util.find_spec("tqdm") is not None


def read_progress(options: Mapping[str, Any]) -> bool | None:
    progress = options.get("progress")
    if progress is not None and not isinstance(progress, bool | np.bool_):
        raise TypeError(f"progress must be True, False or None, not {progress!r}.")
    if progress is None:
        return None if _has_tqdm() else False
    if progress and not _has_tqdm():
        raise ModuleNotFoundError("progress=True needs tqdm: pip install tqdm.", name="tqdm")
    return bool(progress)


def switch(name: str, value: Any) -> bool:
    """An option that is on or off."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} says whether to fit one: True or False, not {value!r}.")
    return bool(value)
