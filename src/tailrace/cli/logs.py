"""The server's log: text on a terminal, and one JSON object a line anywhere else."""

import logging
import sys
from datetime import UTC, datetime

from tailrace.config import Settings
from tailrace.jsontext import Json, dumps, plain

_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


def configure_logging(settings: Settings) -> None:
    as_json = settings.log_format == "json" or not (settings.log_format or sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(
        _JsonLines() if as_json else _Text("%(asctime)s %(levelname)s %(message)s")
    )
    # Other libraries stay at WARNING: below that they log URLs and request bodies.
    logging.basicConfig(handlers=[handler])
    logging.getLogger("tailrace").setLevel(settings.log_level)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry: Json = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return dumps(plain(entry | _fields(record))).decode()


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = (f" {k}={dumps(plain(v)).decode()}" for k, v in _fields(record).items())
        return super().formatMessage(record) + "".join(fields)


def _fields(record: logging.LogRecord) -> Json:
    return {
        k: v for k, v in vars(record).items() if k not in _STANDARD_ATTRIBUTES and v is not None
    }
