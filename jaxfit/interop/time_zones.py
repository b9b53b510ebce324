"""Time zones of dates: combining and checking them, and parsing text in them."""

import datetime
import re
import zoneinfo
from collections.abc import Iterable
from typing import Any

import numpy as np

TimeZones = tuple[Any, ...]
"""The distinct time zones of an argument, as `tzinfo` objects or names. `NAIVE` is for dates that
could have one and do not. It is empty for numbers, and for NumPy dates, which count as UTC."""

NAIVE: TimeZones = (None,)

_EXTENDED_ISO = re.compile(r"(\d{4}(?:-\d\d){0,2})(?:([T ][\d:.]+) ?(Z|[+-]\d\d:?\d\d)?)?")


def merge_zones(name: str, zones: Iterable[Any]) -> TimeZones:
    """Deduplicate the zones of the parts of one argument."""
    objects = {id(zone): zone for zone in zones}
    distinct = tuple({str(zone): zone for zone in objects.values()}.values())
    if len(distinct) > 1 and None in distinct:
        zone = next(filter(None, distinct))
        raise TypeError(
            f"{name} mixes dates in the time zone {zone} with dates that have no time zone. Give"
            " all of them one, as with .tz_localize() or .replace(tzinfo=...)."
        )
    return distinct


def check_zones(name: str, zones: TimeZones, x_zones: TimeZones) -> None:
    """Raise if one of an argument and the fit's x has a time zone, and the other is naive."""
    if not zones or not x_zones or (zones == NAIVE) == (x_zones == NAIVE):
        return
    if zones == NAIVE:
        raise TypeError(
            f"{name} has no time zone, but the x of this fit is in {x_zones[0]}. Give it one, as"
            f" with .tz_localize({str(x_zones[0])!r})."
        )
    raise TypeError(
        f"{name} is in the time zone {zones[0]}, but the x of this fit has no time zone. Remove it,"
        " as with .tz_localize(None), or fit with a time zone in x."
    )


def get_result_zone(zones: TimeZones) -> Any:
    """The zone in which results are reported: that of x, or UTC if x has several."""
    return datetime.UTC if len(zones) > 1 else next(iter(zones), None)


def convert_time(item: Any) -> np.datetime64 | np.timedelta64:
    """A Python or pandas date or duration as a NumPy scalar, in UTC if it has a time zone."""
    if hasattr(item, "to_numpy"):
        return item.to_numpy()
    if isinstance(item, datetime.datetime) and item.tzinfo is not None:
        item = item.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(item, datetime.date | np.datetime64):
        return np.datetime64(item)
    return np.timedelta64(item)


def _resolve_zone(zone: Any) -> datetime.tzinfo | None:
    if not isinstance(zone, str):
        return zone
    is_offset = zone == "Z" or zone[0] in "+-"
    return datetime.datetime.strptime(zone, "%z").tzinfo if is_offset else zoneinfo.ZoneInfo(zone)


def _find_utc_offsets(local: datetime.datetime, zone: Any) -> set[Any]:
    """The offsets at which `zone` has the time `local`: none or two at a clock change.

    It converts only from UTC, because `replace(tzinfo=zone)` is wrong for a pytz zone.
    """
    zone = _resolve_zone(zone)

    def get_offset(shift: Any) -> Any:
        return (local - shift).replace(tzinfo=datetime.UTC).astimezone(zone).utcoffset()

    candidates = {get_offset(datetime.timedelta(days)) for days in (-1, 1)}
    return {offset for offset in candidates if get_offset(offset) == offset}


def _parse_iso(text: str) -> tuple[np.datetime64, Any]:
    """The local time and the time zone, if any, of ISO 8601 text."""
    # NumPy keeps the text's resolution, but would read the basic format, 20260101, as a year.
    if match := _EXTENDED_ISO.fullmatch(text):
        return np.datetime64(match[1] + (match[2] or "")), match[3]
    parsed = datetime.datetime.fromisoformat(text)
    return np.datetime64(parsed.replace(tzinfo=None)), parsed.tzinfo


def parse_date(name: str, text: str, x_zones: TimeZones) -> tuple[np.datetime64, TimeZones]:
    """Parse ISO 8601 text, in `x_zones` unless it has an offset. Returns it with its own zones."""
    try:
        local, own_zone = _parse_iso(text.strip())
    except ValueError:
        alternative = ' or "first"' if name == "origin" else ""
        raise ValueError(
            f'{name} must be a date in ISO 8601 format, such as "2026-01-31T12:00"{alternative},'
            f" not {text!r}."
        ) from None
    own_zones = () if own_zone is None else (own_zone,)
    zones = own_zones or x_zones
    if zones in ((), NAIVE):
        return local, ()
    wall_time = local.astype("M8[us]").item()
    offsets = set().union(*(_find_utc_offsets(wall_time, zone) for zone in zones))
    if len(offsets) != 1:
        raise ValueError(
            f"{name}={text!r} is {'ambiguous' if offsets else 'nonexistent'} in the time zone of x"
            f' ({", ".join(map(str, zones))}). Add its UTC offset, as in "2026-01-31T12:00+01:00".'
        )
    return local - np.timedelta64(int(offsets.pop().total_seconds()), "s"), own_zones


def localize_keys(keys: np.ndarray, zone: Any) -> np.ndarray:
    """Dates in UTC as Python dates in `zone`, unless that would truncate nanoseconds."""
    if zone is None or (keys.astype("M8[us]") != keys).any():
        return keys
    zone = _resolve_zone(zone)
    dates = (key.replace(tzinfo=datetime.UTC) for key in keys.astype("M8[us]").tolist())
    return np.fromiter((date.astimezone(zone) for date in dates), object)
