"""When a task is due. Times are Unix seconds, and a zone matters only for reading the calendar."""

import re
from datetime import datetime, tzinfo
from typing import Literal

from msgspec import Struct

from cellhost import CallError

_CLOCK_TIME = re.compile(r"([01]?\d|2[0-3])[:：]([0-5]\d)(?::00)?")
_LOCAL = "local"
_CORRECTION_SECONDS = 3 * 3600
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


class Schedule(Struct, frozen=True, omit_defaults=True):
    """An interval has `minutes`. The other types have `cron`."""

    type: Literal["interval", "daily", "weekly", "cron"]
    timezone: str
    minutes: float = 0
    cron: str = ""

    def next_after(self, now: float, last_due: float | None = None) -> float:
        """The first due time later than `now`. An interval stays in step with `last_due`."""
        if self.type == "interval":
            step = self.minutes * 60
            return now + step - (0 if last_due is None else (now - last_due) % step)

        from cronsim import CronSim, CronSimError

        try:
            moments = CronSim(self.cron, datetime.fromtimestamp(now, _zone(self.timezone)))
            # In the hour that autumn repeats, cronsim offers a time from its first pass, which is over.
            return next(due for due in map(datetime.timestamp, moments) if due > now)
        except (CronSimError, StopIteration) as error:
            reason = str(error) or "It names no day that will come"
            raise CallError("invalid_arguments", f"{self.cron!r} can't be scheduled. {reason}.") from None

    def after_clock_went_back(self, now: float, next_run: float, planned_at: float, last_run: float | None) -> float:
        """What takes the place of `next_run`, which was worked out at a time that is still to come.

        As in cron, a step of over three hours means that the old time was wrong, and a smaller one repeats no run.
        """
        due = min(self.next_after(now, next_run), next_run)
        may_repeat = self.type == "interval" or (last_run is not None and last_run > now)
        if planned_at - now > _CORRECTION_SECONDS or not may_repeat:
            return due
        has_set_times = self.type != "interval" and "*" not in "".join(self.cron.split()[:2])
        return next_run if has_set_times or self.next_after(due + 1, next_run) >= next_run - 1 else due

    def show(self, moment: float | None) -> str | None:
        return None if moment is None else f"{datetime.fromtimestamp(moment, _zone(self.timezone)):%Y-%m-%d %H:%M}"


def five_fields(expression: str) -> str:
    fields = _NICKNAMES.get(expression.strip().lower(), expression).split()
    if len(fields) != 5:  # Tools disagree on whether a sixth is seconds or years.
        message = "`cron` needs five fields: minute, hour, day of month, month and day of week, as in '30 8 * * 1-5'."
        raise CallError("invalid_arguments", message)
    return " ".join(fields)


def hour_and_minute(time: str) -> tuple[int, int]:
    if not (match := _CLOCK_TIME.fullmatch(time.strip())):
        raise CallError("invalid_arguments", f"`time` is {time[:40]!r}. Give HH:MM on a 24-hour clock, as in 08:30.")
    return int(match[1]), int(match[2])


def zone_name(given: str) -> str:
    """Checked, and this machine's if none is given. A task keeps it, so hosts in other zones agree on its times."""
    from tzlocal import get_localzone_name

    name = str(_zone(given.strip() or _LOCAL))
    return name if given.strip() or name == get_localzone_name() else _LOCAL


def _zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    from tzlocal import get_localzone

    try:
        return get_localzone() if name == _LOCAL else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        what = "This machine's time zone" if name == _LOCAL else f"The time zone {name[:80]!r}"
        cure = "Give one such as Europe/Berlin, as `timezone` or as cells.scheduler.timezone in settings.yaml."
        raise CallError("invalid_arguments", f"{what} is unknown. {cure}") from None
