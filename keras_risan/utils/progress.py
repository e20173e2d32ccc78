"""Forwarding of the package's log messages to the `say` callback of an entry point."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from keras_risan.utils.types import MessageCallback

# A context variable, so that concurrent calls in other threads keep their own callbacks.
_callback: ContextVar[MessageCallback | None] = ContextVar("callback", default=None)
_active_callbacks: list[MessageCallback] = []  # Of all threads.
_logger = logging.getLogger("keras_risan")


class _CallbackHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if callback := _callback.get():
            callback(record.getMessage())


_logger.addHandler(_CallbackHandler())


@contextmanager
def forward_logs(say: MessageCallback | None) -> Iterator[None]:
    """Pass messages to `say` within the block. With None, an enclosing callback stays active."""
    if say is None:
        yield
        return
    previous = _callback.get()
    _callback.set(say)
    _active_callbacks.append(say)
    _logger.setLevel(logging.INFO)
    _logger.propagate = (
        False  # Keras's dependencies add a root handler, which would print it again.
    )
    try:
        yield
    finally:
        _callback.set(previous)
        _active_callbacks.pop()
        if not _active_callbacks:
            _logger.setLevel(logging.NOTSET)
            _logger.propagate = True


def _discard_message(_: str) -> None:
    pass


@contextmanager
def suppress_logs() -> Iterator[None]:
    """Discard every message, including warnings, and show no progress bar within the block."""
    with forward_logs(_discard_message):
        yield


def is_progress_enabled() -> bool:
    """Return whether a callback is active, in which case progress bars are shown too."""
    return _callback.get() not in (None, _discard_message)
