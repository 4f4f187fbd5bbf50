"""Log lines on standard error, as text or JSON. Nothing in a message can break out of its line."""

import functools
import json
import logging
from datetime import UTC, datetime

log = logging.getLogger("tonari")


class _Formatter(logging.Formatter):
    """Writes each record as one line."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = super().format(record)
        if self._as_json:
            fields = {"time": time, "level": record.levelname.lower(), "pid": record.process}
            return json.dumps(fields | {"message": message})
        shown = "".join(it if it.isprintable() else repr(it)[1:-1] for it in message)
        return f"{time} {record.levelname.lower()} [{record.process}] {shown}"


@functools.lru_cache(64)
def log_damage(fault: str) -> None:
    """Logs each fault once, however many calls meet it."""
    log.error("%s", fault)


def start_logging(as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)
