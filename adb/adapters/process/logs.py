"""Inside an adapter's process: copy each record of `logging`, whatever level is set.

An application sets its levels where the adapter may not, so a record that is dropped here can be
written there. The adapter's own handlers still get only what they would have got.
"""

import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from copy import copy

from adb.adapters.process.loading import is_library
from adb.adapters.process.protocol import Logged, line

_PLAIN = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_FORMATTER = logging.Formatter()


def capture_logging(pipe: int) -> None:
    was_enabled = logging.Logger.isEnabledFor
    level_checked_by = logging.Logger._log.__code__
    lock = threading.RLock()
    os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]

    def is_enabled(logger: logging.Logger, level: int) -> bool:
        """A library that asks gets the true answer, as it may then do more than log."""
        asker = sys._getframe(1).f_code.co_filename
        return asker == logging.__file__ or not is_library(asker) or was_enabled(logger, level)

    def copy_and_handle(logger: logging.Logger, record: logging.LogRecord) -> None:
        if not (passed := _filtered(logger, record)):
            return
        is_emitted = was_enabled(logger, record.levelno)
        is_handed_over = sys._getframe(1).f_code is not level_checked_by
        if is_emitted or (is_handed_over and not logger.disabled):
            logger.callHandlers(passed)  # First, since a handler's filter may redact it.
        if _is_dormant(logger, passed, is_emitted=is_emitted):
            return
        logged = Logged(str(logger.name), passed.levelname, _text_of(logger, passed))
        # The line before may have been cut short when its process was killed.
        data = memoryview(b"\n" + line(logged))
        with lock, suppress(OSError):
            while data:
                data = data[os.write(pipe, data) :]

    logging.Logger.isEnabledFor = is_enabled  # type: ignore[method-assign,assignment]
    logging.Logger.handle = copy_and_handle  # type: ignore[method-assign,assignment]


def _filtered(logger: logging.Logger, record: logging.LogRecord) -> logging.LogRecord | None:
    verdict: object = logger.filter(record)
    if isinstance(verdict, logging.LogRecord):  # Since Python 3.12, a filter may give a new one.
        return verdict
    return record if verdict else None


def _is_dormant(logger: logging.Logger, record: logging.LogRecord, *, is_emitted: bool) -> bool:
    """Whether a library's record stays off when an application logs at INFO, as most do."""
    if not is_library(record.pathname):
        return False
    if is_emitted:  # Some set their levels on the handlers alone.
        lowest = min((each.level for each in _handlers_of(logger)), default=logging.NOTSET)
        return record.levelno < min(lowest, logging.INFO)
    while not logger.level and logger.parent:
        logger = logger.parent
    return logger is not logging.root or record.levelno < logging.INFO


def _handlers_of(logger: logging.Logger | None) -> Iterator[logging.Handler]:
    while logger:
        yield from logger.handlers
        logger = logger.parent if logger.propagate else None


def _own_formatters(logger: logging.Logger) -> list[logging.Formatter]:
    """Return the formatters of its handlers, if each is of a class of its own. They may redact."""
    formatters = [each.formatter or _FORMATTER for each in _handlers_of(logger)]
    return [] if logging.Formatter in map(type, formatters) else formatters


def _text_of(logger: logging.Logger, record: logging.LogRecord) -> str:
    """Return its message, its exception, and the `extra` fields that a JSON format would show."""
    with suppress(Exception):
        if formatters := _own_formatters(logger):
            return "\n".join(each.format(copy(record)) for each in formatters)
    parts = []
    with suppress(Exception):  # Its arguments don't fit its format, or have a broken repr.
        parts.append(record.getMessage())
    with suppress(Exception):
        if not parts:
            parts.append(f"{record.msg} {record.args}")
        if record.exc_info:
            parts.append(_FORMATTER.formatException(record.exc_info))
        parts += [f"{name}={value}" for name, value in vars(record).items() if name not in _PLAIN]
    return " ".join(parts)
