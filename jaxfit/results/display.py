"""A result as text, or as HTML for a notebook."""

from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxfit.interop.labels import Labels
from jaxfit.interop.libraries import is_lazy
from jaxfit.results.status import ADVICE, Status

if TYPE_CHECKING:
    from jaxfit.results.fit import Fit

EDGE = 3
"""The series shown at each end of a long batch, and the parameters at each end of a long model."""


def _ends(count: int) -> list[int | None]:
    """The positions to show, with None where some are left out."""
    if count <= 2 * EDGE + 1:
        return list(range(count))
    return [*range(EDGE), None, *range(count - EDGE, count)]


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)) for row in rows]


def _number(value: Any) -> str:
    return str(value) if value.dtype.kind in "mM" else f"{float(value):.10g}"


def _variable(fit: "Fit", origins: np.ndarray) -> tuple[str, bool]:
    """How u is defined, and whether the table must show each series' origin."""
    if fit._setting.kernel.variables is not None or not origins.size:
        return "", False
    own = bool((origins != origins.flat[0]).any())
    origin = "origin" if own else _number(origins.flat[0])
    if fit.unit is not None:
        origin += " UTC" * (fit._labels.zone is not None)
        return f", u = (x - {origin}) in {fit.unit}", own
    return ", u = x" if origin == "0" else f", u = x - {origin}".replace("- -", "+ "), own


def series_name(labels: Labels, position: tuple[Any, ...]) -> str:
    """The labels of one series, or its position on an axis with none."""
    parts: list[Any] = []
    for index, at in zip(labels.indexes, position, strict=True):
        label = at if index is None else index[at]
        parts += label if isinstance(label, tuple) else [label]
    return ",".join(map(str, parts))


def table(fit: "Fit", origins: np.ndarray | None) -> list[list[str]]:
    """A header, then a row for each series shown."""
    names = [fit.param_names[j] if j is not None else "…" for j in _ends(len(fit.param_names))]
    rows = [["", *names, *(["origin"] * (origins is not None)), "r2", "count", "status"]]
    params, stderr, r2, count, status = (
        np.asarray(field, float)
        for field in (fit.params, fit.stderr, fit.r2, fit.count, fit.status)
    )
    for position in _ends(status.size):
        if position is None:
            rows.append(["…"] + [""] * (len(rows[0]) - 1))
            continue
        i = np.unravel_index(position, fit.shape)
        values = [
            "…" if j is None else f"{params[i][j]:.6g} ± {stderr[i][j]:.2g}".removesuffix(" ± nan")
            for j in _ends(len(fit.param_names))
        ]
        origin = [] if origins is None else [_number(origins[i])]
        label = series_name(fit._labels, i)
        rows.append(
            [
                label,
                *values,
                *origin,
                f"{r2[i]:.4f}",
                f"{count[i]:.0f}",
                Status(int(status[i])).name,
            ]
        )
    return rows


class Summary(NamedTuple):
    above: list[str]
    rows: list[list[str]]
    below: list[str]


def _summary(fit: "Fit") -> Summary:
    """The model, a short table, and a count of the series that failed, with the likely cure."""
    title = f"{type(fit).__name__}: y = {fit._setting.kernel.formula}"
    leaves = jax.tree.leaves(fit._outcome)
    if any(map(is_lazy, leaves)):
        return Summary([f"{title} (not yet computed: a lazy fit of shape {fit.shape})"], [], [])
    if not leaves or any(
        isinstance(a, jax.core.Tracer) or not hasattr(a, "__array__") for a in leaves
    ):
        return Summary([f"{title} (not yet computed)"], [], [])
    fit = fit._on_host()
    origins, status = np.asarray(fit.origin), np.asarray(fit.status)
    variable, own = _variable(fit, origins)
    failed = np.count_nonzero(status)
    counts = [f"{status.size:,} series: {status.size - failed:,} OK, {failed:,} not"] * bool(
        fit.shape
    )
    for code, advice in ADVICE.items():
        if count := np.count_nonzero(status == code):
            counts.append(f"  {count:,} {code.name}: {advice}")
    above = [title + variable, str(fit._setting.scheme)]
    return Summary(above, table(fit, origins if own else None), counts)


def describe(fit: "Fit") -> str:
    above, rows, below = _summary(fit)
    return "\n".join(line.rstrip() for line in [*above, *_aligned(rows), *below])


def describe_html(fit: "Fit") -> str:
    above, rows, below = _summary(fit)

    def tagged(tag: str, texts: list[str]) -> str:
        return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

    body = "".join(f"<tr>{tagged('th', row[:1])}{tagged('td', row[1:])}</tr>" for row in rows[1:])
    grid = (
        rows
        and f"<table><thead><tr>{tagged('th', rows[0])}</tr></thead><tbody>{body}</tbody></table>"
    )
    return f"<div>{tagged('div', above)}{grid or ''}{tagged('div', below)}</div>"
