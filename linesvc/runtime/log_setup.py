"""Logging for the line's processes: rate-limited, and formatted for the journal under systemd."""

import atexit
import logging
import os
import queue
import time
from logging.handlers import QueueHandler, QueueListener

SYSLOG_PRIORITIES = {
    logging.DEBUG: 7,
    logging.INFO: 6,
    logging.WARNING: 4,
    logging.ERROR: 3,
    logging.CRITICAL: 2,
}
RATE_LIMIT_WINDOW_S = 60
MAX_RECORDS_PER_WINDOW = 20  # for each call site


class RateLimitFilter(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._windows: dict[tuple[str, int], tuple[float, int]] = {}  # call site to start time and count

    def filter(self, record: logging.LogRecord) -> bool:
        call_site, now = (record.pathname, record.lineno), time.monotonic()
        window_start, record_count = self._windows.get(call_site, (now, 0))
        if now - window_start >= RATE_LIMIT_WINDOW_S:
            if record_count > MAX_RECORDS_PER_WINDOW:
                record.msg = (
                    f"{record.msg} ({record_count - MAX_RECORDS_PER_WINDOW} similar records suppressed)"
                )
            window_start, record_count = now, 0
        self._windows[call_site] = window_start, record_count + 1
        return record_count < MAX_RECORDS_PER_WINDOW


class JournalFormatter(logging.Formatter):
    """The journal adds its own timestamps, and reads the priority from a prefix on each line."""

    def format(self, record: logging.LogRecord) -> str:
        prefix = f"<{SYSLOG_PRIORITIES.get(record.levelno, SYSLOG_PRIORITIES[logging.INFO])}>"
        return "\n".join(prefix + line for line in super().format(record).splitlines())


def configure_logging(name: str, level: int = logging.INFO, background: bool = False) -> None:
    """With `background`, another thread writes the records, so a blocked stderr cannot block the caller."""
    handler: logging.Handler = logging.StreamHandler()
    if "JOURNAL_STREAM" in os.environ:
        handler.setFormatter(JournalFormatter(f"{name}: %(message)s"))
    else:
        handler.setFormatter(logging.Formatter(f"%(asctime)s %(levelname)s {name}: %(message)s", "%H:%M:%S"))
    if background:
        listener = QueueListener(record_queue := queue.SimpleQueue[logging.LogRecord](), handler)
        listener.start()
        atexit.register(listener.stop)
        handler = QueueHandler(record_queue)
        handler.setFormatter(logging.Formatter())
    handler.addFilter(RateLimitFilter())
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler], force=True)
    logging.getLogger("linesvc").setLevel(level)
