"""Logging configuration: one JSON object per line, on standard error."""

import logging
from datetime import UTC, datetime

import orjson

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": escape_invalid_characters(record.getMessage()),
        }
        entry |= {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
        if record.exc_info:
            entry["traceback"] = escape_invalid_characters(self.formatException(record.exc_info))
        return orjson.dumps(entry, default=str).decode()


def escape_invalid_characters(text: str) -> str:
    """Escape surrogates and NUL, which JSON or PostgreSQL cannot store."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def configure_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("qdepot").setLevel(logging.INFO)
    # DBOS adds a plain-text handler of its own to a logger that has none.
    logging.getLogger("dbos").addHandler(logging.NullHandler())
