"""Dates and durations as whole ticks, and back."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import jax
import numpy as np

from jaxfit.batch.arrays import Values, apply, contents, fill_masked
from jaxfit.interop.libraries import adapter, is_lazy

_DAY = 86_400
SECONDS = {
    "Y": Fraction(_DAY * 1461, 4),
    "M": Fraction(_DAY * 1461, 48),
    "W": Fraction(7 * _DAY),
    "D": Fraction(_DAY),
    "h": Fraction(3600),
    "m": Fraction(60),
    "s": Fraction(1),
    **{name: Fraction(1, 1000**i) for i, name in enumerate(("ms", "us", "ns", "ps"), 1)},
}
"""The length of each unit. A year is 365.25 days, and a month a twelfth of that."""

_KINDS = {"M": "dates", "m": "durations"}


def _even(times: np.ndarray) -> np.ndarray:
    """`times` in native byte order, and in ticks of equal length, which calendar months are not."""
    tick, _ = np.datetime_data(times.dtype)
    if tick == "generic" or (times.dtype.kind == "M" and tick in "YM"):
        tick = "D"
    return times.astype(f"{times.dtype.kind}8[{tick}]", copy=False)


@dataclass(frozen=True)
class Clock:
    """How the x of a fit relates to its u."""

    dtype: Any = None
    """The dates or durations whose ticks x was counted in; None for plain numbers."""
    unit: str | None = None

    @property
    def step(self) -> float:
        """One tick in units of u."""
        if self.unit is None:
            return 1.0
        return float(SECONDS[np.datetime_data(self.dtype)[0]] / SECONDS[self.unit])

    def check(self, name: str, values: Values) -> None:
        found, wanted = (
            _KINDS.get(getattr(dtype, "kind", ""), "numbers")
            for dtype in (values.dtype, self.dtype)
        )
        if found != wanted:
            raise TypeError(
                f"{name} holds {found} ({values.dtype}), but the x of this fit holds {wanted}."
                f" Give {name} as {wanted} too."
            )

    def times(self, parts: Any) -> np.ndarray:
        """Dates or durations, from ticks in the parts of `split`."""
        if isinstance(parts, jax.core.Tracer):
            raise TypeError("A date can't be read under jit. Return the fit, and read it outside.")
        return np.asarray(np.asarray(parts).astype(np.int64).sum(axis=-1)).view(self.dtype)

    def ticks(self, name: str, values: Values) -> tuple[Values, Values | None]:
        """Numbers as they are; times as whole ticks and, if they are finer, fractions of one."""
        self.check(name, values)
        if self.dtype is None:
            return values, None
        if is_lazy(values):
            finer = self.ticks(name, np.zeros(0, values.dtype))[1] is not None
            whole = apply(lambda times: self.ticks(name, times)[0], values)
            return whole, apply(lambda times: self.ticks(name, times)[1], values) if finer else None
        times = _even(fill_masked(contents(values)))
        if times.dtype == self.dtype:
            return apply(lambda _: times.view(np.int64), values), None
        tick = np.array(1, f"m8[{np.datetime_data(self.dtype)[0]}]")
        ratio = SECONDS[np.datetime_data(times.dtype)[0]] / SECONDS[np.datetime_data(self.dtype)[0]]
        if np.abs(times.view(np.int64)[~np.isnat(times)]).max(initial=0) * float(ratio) >= 2**63:
            raise ValueError(
                f"{name} holds times beyond the range of {self.dtype}, in which the fit was made."
                " Fit with x in a coarser resolution, such as .astype('datetime64[s]')."
            )
        whole = times.astype(self.dtype)
        fraction = (
            apply(lambda _: np.asarray((times - whole) / tick), values) if ratio < 1 else None
        )
        return apply(lambda _: whole.view(np.int64), values), fraction


def _earliest(dates: Any) -> Any:
    if is_lazy(dates):
        return adapter("dask").find_earliest(dates)
    return np.fmin.reduce(dates, axis=None)


def read_times(x: Values, origin: Any, unit: str | None) -> tuple[Clock, Values, Values | None]:
    """The clock of a fit, then its x and origin as numbers. The origin is None for "first"."""
    first = isinstance(origin, str) and origin == "first"
    if x.dtype.kind not in "mM":
        if unit is not None:
            raise ValueError(
                f"unit={unit!r} applies to dates and durations, but x holds numbers ({x.dtype})."
                " Leave unit out, or convert x, as in x.astype('datetime64[s]')."
            )
        if isinstance(origin, str) and not first:
            raise ValueError(
                f'origin must be a number, one for each series or "first", not {origin!r}.'
            )
        if first:
            return Clock(), x, None
        origin = np.zeros(()) if origin is None else origin
        return Clock(), x, Clock().ticks("origin", origin)[0]

    if unit is not None and (not isinstance(unit, str) or unit not in SECONDS):
        raise ValueError(f"unit must be one of {', '.join(map(repr, SECONDS))}, not {unit!r}.")
    x = apply(lambda times: _even(fill_masked(times)), x)
    clock = Clock(x.dtype, unit or "s")
    if first:
        return clock, clock.ticks("x", x)[0], None
    if origin is None:
        dated = x.dtype.kind == "M" and contents(x).size
        origin = _earliest(contents(x)) if dated else np.zeros((), x.dtype)
        origin = origin if is_lazy(origin) else np.asarray(origin)
    _, fraction = clock.ticks("origin", origin)
    if fraction is not None and np.any(contents(fraction) > 0):
        clock = Clock(_even(contents(origin)).dtype, clock.unit)
    return clock, clock.ticks("x", x)[0], clock.ticks("origin", origin)[0]
