"""All the fields of a result together: as a DataFrame, or as a Dataset."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfit.interop.libraries import adapter, is_lazy
from jaxfit.results.status import Status

if TYPE_CHECKING:
    from jaxfit.results.fit import Fit

STATISTICS = (
    *("count", "dof", "sse", "r2", "adjusted_r2", "rmse", "residual_std", "reduced_chi2"),
    *("aic", "bic", "status", "ok"),
)


def _read(fit: "Fit", names: Sequence[str]) -> Iterator[tuple[str, Any]]:
    for name in names:
        field = getattr(fit, name)
        yield from field.items() if isinstance(field, Mapping) else [(name, field)]


def _declared(fit: "Fit", hook: str) -> list[str]:
    """The named results that the fit's classes list between them."""
    return [name for cls in reversed(type(fit).__mro__) for name in vars(cls).get(hook, ())]


def _origin(fit: "Fit") -> tuple[str, ...]:
    return ("origin",) if fit._setting.kernel.variables is None else ()


def to_pandas(fit: "Fit") -> Any:
    fit = fit._on_host()
    fields, origin = {}, _origin(fit) if fit.unit or np.any(fit._outcome.origin) else ()
    for name, field in _read(fit, (*_declared(fit, "_derived_fields"), *origin, *STATISTICS)):
        for index in np.ndindex(np.shape(field)[len(fit.shape) :]):
            fields["_".join([name, *map(str, index)])] = np.asarray(field)[(..., *index)]
    names = [f"param_{name}" if name in fields else name for name in fit.param_names]
    columns = {}
    for suffix, field in [("", fit.params), ("_stderr", fit.stderr), ("_p_value", fit.p_values)]:
        columns.update({name + suffix: field[..., j] for j, name in enumerate(names)})
    return adapter("pandas").table(fit._labels, {**columns, **fields})


def to_xarray(fit: "Fit") -> Any:
    cubes = adapter("xarray")
    fit = fit if is_lazy(fit._outcome.status) else fit._on_host()
    fit = fit._relabelled(replace(cubes.as_cube(fit._labels), zone=None))
    common = ("params", "stderr", "p_values", "covariance", *_origin(fit), *STATISTICS)
    named = {
        f"param_{name}" if name in common else name: field
        for name, field in _read(
            fit, _declared(fit, "_parameter_fields") + _declared(fit, "_derived_fields")
        )
    }
    fields = {**named, **dict(_read(fit, common))}
    fields["status"].attrs.update(
        flag_values=np.array(list(Status), np.int32),
        flag_meanings=" ".join(status.name for status in Status),
    )
    scheme = fit._setting.scheme
    attrs = {"model": fit._setting.kernel.formula, "loss": scheme.loss, "errors": scheme.errors}
    return cubes.dataset(fields, attrs if fit.unit is None else {**attrs, "unit": fit.unit})
