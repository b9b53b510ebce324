"""A picture of a fit: data, curve, band and breaks above, and residuals below."""

import math
from typing import TYPE_CHECKING, Any

import matplotlib.dates
import matplotlib.pyplot as plt
import numpy as np

from jaxfit.batch.arrays import fill_masked, load_values
from jaxfit.batch.clock import SECONDS
from jaxfit.batch.columns import Column
from jaxfit.batch.querying import lay_out, read_x
from jaxfit.batch.ragged import Ragged
from jaxfit.interop.conversion import convert_numbers
from jaxfit.interop.dlpack import on_host
from jaxfit.interop.libraries import is_lazy
from jaxfit.interop.queries import align_query
from jaxfit.results.display import series_name
from jaxfit.results.status import Status

if TYPE_CHECKING:
    from jaxfit.results.fit import Fit

POINTS = 400
"""At which the curve is drawn."""

DATA, CURVE, GUIDE = "0.35", "C0", "C3"


def _series(column: Column, position: tuple[Any, ...]) -> np.ndarray:
    """One series of an argument, with NaN or NaT for its gaps."""
    data = column.data
    if isinstance(data, Ragged):
        rows = data.starts[position[0]] + np.arange(data.lengths[position[0]])
        values = data.values[rows if data.order is None else data.order[rows]]
        data, position = values.transpose(*range(1, values.ndim), 0), position[1:]
    box = tuple(slice(i % n, i % n + 1) for i, n in zip(position, data.shape, strict=False))
    values = fill_masked(np.asanyarray(load_values(data[box]))[(0,) * len(box)])
    return values if values.dtype.kind in "mM" else values.astype(float)


def _grid(x: np.ndarray, breaks: np.ndarray) -> np.ndarray:
    """Places across the range of x, with a gap at each break so that no line spans a jump."""
    if x.dtype.kind in "mM":
        x = x.astype(np.result_type(x, f"{x.dtype.kind}8[ms]"))
        breaks = breaks.astype(x.dtype)
        before = breaks - np.array(1, f"m8[{np.datetime_data(x.dtype)[0]}]")
    else:
        before = breaks - 1e-6 * np.ptp(x)
    grid = x.min() + np.ptp(x) * np.linspace(0, 1, POINTS - 3 * len(breaks))
    grid = np.sort(np.concatenate([grid, before, breaks]))
    gap = np.array("NaT" if x.dtype.kind in "mM" else np.nan, grid.dtype)
    return np.insert(grid, np.searchsorted(grid, breaks), gap)


def _drawn(x: np.ndarray, unit: Any) -> np.ndarray:
    """Matplotlib draws dates, but not durations."""
    return x / np.timedelta64(1, "s") / float(SECONDS[unit]) if x.dtype.kind == "m" else x


def _argument(fit: "Fit", x: np.ndarray) -> Any:
    """x of shape (samples,) or (variables, samples), as `predict` takes it."""
    kernel = fit._setting.kernel
    if kernel.variables is None:
        return x
    return tuple(np.atleast_2d(x)) if kernel.tupled else np.atleast_2d(x).T


def _panel(fit: "Fit", x: np.ndarray, y: np.ndarray, top: Any, bottom: Any, **band: Any) -> None:
    fitted = fit.predict(_argument(fit, x))
    several = x.ndim > 1 and len(x) > 1
    along = fitted if several else x.reshape(-1)
    shown = _drawn(along, fit.unit)
    dots = {"color": DATA, "markersize": 5 if len(y) < 100 else 2.5, "markeredgewidth": 0}
    top.plot(shown, y, "o", label="data", **dots)
    bottom.plot(shown, y - fitted, "o", label="residuals", **dots)
    bottom.axhline(0, color=CURVE, linewidth=1)
    along = along[np.isfinite(along)]
    if not along.size:
        return
    if several:
        ends = [along.min(), along.max()]
        top.plot(ends, ends, color=CURVE, label="fit")
        return
    if not np.isfinite(y).any():
        # With no data to set the limits, dates would show as 1970.
        top.plot(_drawn(along, fit.unit), np.zeros(len(along)), alpha=0)
        plt.setp([top, bottom], yticks=[])
    breaks = np.asarray(getattr(fit, "breaks", along[:0]))
    breaks = breaks[(breaks > along.min()) & (breaks <= along.max())]
    grid = _grid(along, breaks)
    places, shown = _argument(fit, grid), _drawn(grid, fit.unit)
    name = f"{100 * band['level']:g}% {band['kind']}"
    top.fill_between(
        shown, *fit.interval(places, **band), color=CURVE, alpha=0.25, linewidth=0, label=name
    )
    top.plot(shown, fit.predict(places), color=CURVE, label="fit")
    for i, place in enumerate(_drawn(breaks, fit.unit)):
        for axes in (top, bottom):
            axes.axvline(place, color=GUIDE, linestyle=":", label="_" * (i > 0) + "break")


def _name(data: Any, default: str) -> str:
    name = getattr(data, "name", None)
    return name if isinstance(name, str) and name and not is_lazy(data) else default


def plot(fit: "Fit", x: Any, y: Any, by: Any, level: float, kind: str, panels: int) -> Any:
    setting, x_name, y_name = fit._setting, _name(x, "x"), _name(y, "y")
    x, y = on_host((x, y))
    query = align_query(fit._labels, setting, x, by, {"y": y}, all_series=False)
    for axis, order in query.series_orders.items():
        fit = fit[(*[slice(None)] * axis, order)]
    x, y = read_x(setting, query.x, query.groups), convert_numbers("y", query.extras["y"])
    layout = lay_out(setting, fit.shape, x, y, query.groups)
    total = math.prod(fit.shape)
    if layout.batch != fit.shape or not total:
        raise ValueError(
            f"y holds series of shape {layout.batch}, and the fit {fit.shape}. Give both the same"
            " series, and at least one, as in fit[3].plot(x, y[3])."
        )
    variables = setting.kernel.variables
    xs = layout.sampled("x", x, x.dtype, stretch=False, variables=variables is not None)
    ys = layout.sampled("y", y, y.dtype, stretch=False)
    if x.dtype.kind == "m":
        x_name = f"{x_name}, in {fit.unit}"

    count = min(total, panels)
    columns = count if count < 4 else math.ceil(math.sqrt(count))
    rows = -(-count // columns)
    size = (6.4, 4.8) if count == 1 else (3.6 * columns, 2.8 * rows + 0.6)
    figure = plt.figure(figsize=size, layout="constrained")
    cells = figure.add_gridspec(2 * rows, columns, height_ratios=[3, 1] * rows)
    positions = [np.unravel_index(i, fit.shape) for i in range(count)]
    # A lazy fit is computed once, and only for the chunks that hold these series.
    corner = fit[tuple(slice(max(along) + 1) for along in zip(*positions, strict=True))]._on_host()
    for i, position in enumerate(positions):
        row, column = divmod(i, columns)
        top = figure.add_subplot(cells[2 * row, column])
        bottom = figure.add_subplot(cells[2 * row + 1, column], sharex=top)
        one, own_x = corner[position], _series(xs, position)
        _panel(one, own_x, _series(ys, position), top, bottom, level=level, kind=kind)
        verdict = f"R² = {one.r2:.3f}" if one.ok else Status(one.status).name
        title = f"{series_name(fit._labels, position)}: {verdict}" if position else verdict
        top.set_title(title, fontsize="medium", parse_math=False)
        top.tick_params(labelbottom=False)
        if own_x.dtype.kind == "M":
            zone = fit._labels.zone
            ticks = matplotlib.dates.AutoDateLocator(zone, minticks=3, maxticks=7)
            bottom.xaxis.set_major_locator(ticks)
            bottom.xaxis.set_major_formatter(matplotlib.dates.ConciseDateFormatter(ticks, zone))
        if not column:
            top.set_ylabel(y_name, parse_math=False)
            bottom.set_ylabel("residual")
        if i + columns >= count:
            bottom.set_xlabel(x_name if (variables or 1) == 1 else "fitted value", parse_math=False)
    handles = {
        label: handle
        for axes in figure.axes[::2]
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=4, frameon=False)
    part = f" (the first {count} of {total:,} series)" if count < total else ""
    figure.suptitle(f"y = {setting.kernel.formula}{part}", parse_math=False)
    return figure
