"""Picking series from a batch, by position or by label."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfit.batch.arrays import fill_masked, load_values
from jaxfit.interop.aligning import Frame
from jaxfit.interop.conversion import convert_argument
from jaxfit.interop.labels import Index, Labels, find_positions, match_levels
from jaxfit.interop.libraries import adapter, library

if TYPE_CHECKING:
    from jaxfit.results.fit import Fit


def _is_labeled_mask(index: Any) -> bool:
    if library(index) == "xarray":
        return bool(index.dtype == bool)
    if library(index) != "pandas":
        return False
    dtypes = set(index.dtypes) if index.ndim == 2 else {index.dtype}
    return all(dtype.kind == "b" for dtype in dtypes) or np.asarray(index).dtype == bool


def plain_index(labels: Labels, index: Any) -> Any:
    """One item of an index as NumPy takes it. A labeled mask is aligned, and a gap is false."""
    if _is_labeled_mask(index):
        frame = Frame("the fit", labels.indexes, labels.dims, labels.coords)
        mask = fill_masked(load_values(frame.align_series("the mask", index)))
        return np.broadcast_to(mask, labels.shape) if mask.ndim == len(labels.shape) else mask
    if library(index) or np.ma.isMaskedArray(index):
        return fill_masked(load_values(convert_argument("the index", index).values))
    return np.asarray(index) if isinstance(index, list) and index else index


def labels_after(labels: Labels, index: tuple[Any, ...], shape: tuple[int, ...]) -> Labels:
    """The labels of `batch[index]`, which has `shape`."""
    rank = len(labels.shape)
    items = [i if i is None or i is ... or isinstance(i, slice) else np.asarray(i) for i in index]
    arrays = [i for i in items if isinstance(i, np.ndarray)]
    wide = [array for array in arrays if array.ndim]
    if any(i is None for i in items) or any(a.dtype == bool and not a.ndim for a in arrays):
        return labels.unnamed(shape)
    if len(wide) > 1 or (wide and wide[0].ndim > 1):
        if len(shape) == 1:
            grids = np.indices(labels.shape, sparse=True)
            return labels.gather([np.broadcast_to(grid, labels.shape)[index] for grid in grids])
        return labels.unnamed(shape)
    cut = next((k for k, item in enumerate(items) if item is ...), len(items))
    after = items[cut + 1 :]
    items = [*items[:cut], *[slice(None)] * (rank - cut - len(after)), *after]
    picks = [_pick(item) for item in items]
    advanced = [axis for axis, item in enumerate(items) if not isinstance(item, slice)]
    if wide and advanced[-1] - advanced[0] >= len(advanced):
        # NumPy moves the axis of such an array to the front.
        first = next(pick for pick in picks if not isinstance(pick, int))
        if isinstance(first, slice):
            return labels.unnamed(shape)
    return labels.take(picks)


def _pick(item: Any) -> Any:
    if isinstance(item, slice):
        return item
    if item.dtype == bool:
        return np.flatnonzero(item)
    return item.astype(np.intp) if item.ndim else int(item)


def _find(index: Index, key: Any) -> Any:
    """The position of a label, or those of a list or slice of labels."""
    if isinstance(key, slice) and key == slice(None):
        return key
    if index is None:
        raise KeyError(f"{key!r}: this axis of the fit has no labels. Index it by position.")
    if library(key) == "pandas":
        key = match_levels(key, index)
    if library(index) == "pandas":
        return adapter("pandas").locate(index, key)
    if isinstance(key, slice):
        start, stop = (None if end is None else _find(index, end) for end in (key.start, key.stop))
        return slice(start, None if stop is None else stop + 1, key.step)
    many = isinstance(key, list) or (not isinstance(key, tuple) and np.ndim(key) > 0)
    keys = list(key) if many else [key]
    labels = np.array(keys, "M8") if index.dtype.kind == "M" else np.fromiter(keys, object)
    found = find_positions(index, labels)
    if (found < 0).any():
        raise KeyError(keys[found.argmin()])
    return found if many else int(found[0])


def _is_nested(index: Index) -> bool:
    return index is not None and len(index) > 0 and isinstance(index[0], tuple)


class Locator[AnyFit: "Fit"]:
    """`fit.loc`."""

    def __init__(self, fit: AnyFit) -> None:
        self.fit = fit

    def __getitem__(self, key: Any) -> AnyFit:
        fit, labels = self.fit, self.fit._labels
        if _is_labeled_mask(key):
            return fit[key]
        if isinstance(key, Mapping):
            if unknown := key.keys() - set(labels.dims or ()):
                raise KeyError(
                    f"{unknown.pop()!r} is not among the fit's dimensions, {labels.dims}."
                )
            keys = [key.get(dim, slice(None)) for dim in labels.dims or ()]
        elif isinstance(key, tuple) and key and labels.indexes:
            whole = _is_nested(labels.indexes[0]) and not isinstance(key[0], tuple | list | slice)
            keys = [key] if whole or len(labels.indexes) == 1 else list(key)
        else:
            keys = [key]
        if len(keys) > len(labels.indexes):
            raise KeyError(f"{key!r} has more labels than the fit, of shape {fit.shape}, has axes.")
        # One axis at a time, so that two lists pick a rectangle, as in pandas and xarray.
        for axis in reversed(range(len(keys))):
            fit = fit[(*[slice(None)] * axis, _find(labels.indexes[axis], keys[axis]))]
        return fit
