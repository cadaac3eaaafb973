"""A window is the UTC minute at which it starts."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

Window = datetime

BEGINNING = datetime(1970, 1, 1, tzinfo=UTC)
MINUTE = timedelta(minutes=1)
HOUR = timedelta(hours=1)
DAY = timedelta(days=1)


def window_at(moment: datetime, length: timedelta) -> Window:
    return moment - (moment - BEGINNING) % length


def end_of(window: Window, length: timedelta) -> datetime:
    """A window that a seal has cut off from its usual start still ends at the usual time."""
    return window_at(window, length) + length


def day_of(window: Window) -> datetime:
    return window_at(window, DAY)


def open_window(*, now: datetime, seal: Window, length: timedelta) -> Window:
    """The window that takes new segments."""
    return max(window_at(now, length), seal)


class WindowPartition(NamedTuple):
    """A window as partition values, which sort as the windows do."""

    dt: str
    hour: str
    minute: str

    @classmethod
    def of(cls, window: Window) -> WindowPartition:
        return cls(window.date().isoformat(), f"{window.hour:02}", f"{window.minute:02}")

    @property
    def window(self) -> Window:
        return datetime.fromisoformat(f"{self.dt}T{self.hour}:{self.minute}Z")
