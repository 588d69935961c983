"""Shift and hour boundaries in local time. `shifts` lists the start times as HH:MM."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, time, timedelta
from functools import lru_cache
from itertools import product
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from tzlocal import get_localzone_name

SECONDS_PER_HOUR = 3600
SECONDS_PER_DAY = 86_400


class Period(NamedTuple):
    shift_start: int
    hour_start: int  # the start of the clock hour, or of the shift if that is later


def get_period(timestamp: float, shifts: Sequence[str]) -> Period:
    return _compute_period(int(timestamp // 60 * 60), tuple(shifts))


def get_next_shift_start(timestamp: int, shifts: Sequence[str]) -> int:
    return min(start for start in _iterate_shift_starts(timestamp, shifts) if start > timestamp)


def get_clock_hour_start(timestamp: float) -> int:
    return _compute_clock_hour_start(int(timestamp // 60 * 60))


def get_time_zone() -> str:
    """Return the IANA name of this PC's time zone, or its current UTC offset if it has no name."""
    now = datetime.now().astimezone()
    with suppress(ZoneInfoNotFoundError, ValueError):
        # tzlocal ignores a TZ variable that holds a POSIX rule.
        if (name := get_localzone_name()) and now.astimezone(ZoneInfo(name)).utcoffset() == now.utcoffset():
            return name
    return now.isoformat()[-len("+00:00") :]


@lru_cache(64)
def _compute_clock_hour_start(minute_start: int) -> int:
    return minute_start - 60 * datetime.fromtimestamp(minute_start).minute


@lru_cache(64)
def _compute_period(minute_start: int, shifts: tuple[str, ...]) -> Period:
    shift_start = max(start for start in _iterate_shift_starts(minute_start, shifts) if start <= minute_start)
    return Period(shift_start, max(shift_start, get_clock_hour_start(minute_start)))


def _iterate_shift_starts(timestamp: int, shifts: Sequence[str]) -> Iterator[int]:
    """Yield the shift starts of the day of `timestamp` and of the two adjacent days."""
    date = datetime.fromtimestamp(timestamp).date()
    for day_offset, start in product((-1, 0, 1), shifts):
        yield int(datetime.combine(date + timedelta(day_offset), time.fromisoformat(start)).timestamp())
