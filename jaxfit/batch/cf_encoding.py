"""The fill values and scaling of the CF conventions, with which files pack their numbers."""

import base64
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np


def read_fill_values(attributes: Mapping[Any, Any]) -> list[Any]:
    """The stored values that `_FillValue` and `missing_value` declare missing, other than NaN."""
    declared = (attributes.get(key) for key in ("_FillValue", "missing_value"))
    values = [
        _parse_number(value) if isinstance(value, str) else value
        for entry in declared
        if entry is not None
        for value in np.ravel(entry).tolist()
    ]
    return [value for value in values if value == value]


def _parse_number(text: str) -> float:
    """In Zarr format 3, xarray writes a float `_FillValue` as a base64 double."""
    try:
        return struct.unpack("<d", base64.b64decode(text))[0] if text.endswith("=") else float(text)
    except (ValueError, struct.error):
        # A description, such as "none", matches no value.
        return float("nan")


def find_fill_values(values: Any, fill_values: list[Any]) -> Any:
    """Where `values` equals a fill value, as rounded to its dtype."""
    with np.errstate(over="ignore"):
        dtype = values.dtype if values.dtype.kind == "f" else None
        return np.isin(values, np.array(fill_values, dtype))


class Encoding(NamedTuple):
    """How stored numbers map to values."""

    fill_values: list[Any]
    scale_factor: float
    add_offset: float
    integer_kind: str | None
    """"u" or "i", if `_Unsigned` says how to interpret stored integers."""

    @classmethod
    def from_zarr(cls, array: Any) -> "Encoding | None":
        if array.dtype.kind not in "iuf":
            return None
        attributes = dict(array.attrs)
        fill_values, unwritten = read_fill_values(attributes), array.fill_value
        # Zarr omits a chunk that holds only the fill value, so the 0 of `zarr.zeros` (the default)
        # and the 1 of `zarr.ones` are data. In format 2, xarray stores `_FillValue` there.
        from_xarray = array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attributes
        if from_xarray or unwritten not in (0, 1):
            fill_values += read_fill_values({"_FillValue": unwritten})
        scale_factor, add_offset = (
            float(np.ravel(attributes.get(key, default))[0])
            for key, default in (("scale_factor", 1), ("add_offset", 0))
        )
        kind = {"true": "u", "false": "i"}.get(str(attributes.get("_Unsigned")).lower())
        return cls(fill_values, scale_factor, add_offset, kind)

    def decode_values(self, stored: np.ndarray) -> np.ndarray:
        values = stored
        if self.integer_kind and stored.dtype.kind in "iu":
            values = stored.astype(f"{self.integer_kind}{stored.dtype.itemsize}")
        if (self.scale_factor, self.add_offset) != (1, 0):
            values = np.asarray(values.astype(np.float64) * self.scale_factor + self.add_offset)
        if not self.fill_values:
            return values
        gaps = find_fill_values(stored, self.fill_values)
        if values.dtype.kind == "f":
            return np.where(gaps, np.nan, values)
        return np.ma.masked_array(values, gaps)
