"""rdv_options, and waits that a signal can end."""

import contextlib
import ctypes
import signal
import threading
from collections.abc import Callable, Iterator
from ctypes import c_double, c_int, c_int64, c_size_t, c_void_p
from types import FrameType
from typing import Any, Literal

from ._library import Error, Status, c_number

OnDeath = Literal["end", "notify"]

_ON_DEATH = {None: 0, "end": 1, "notify": 2}
_NO_WAIT = 0.001
_Interrupted = ctypes.CFUNCTYPE(c_int, c_void_p)


class Options(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("timeout_seconds", c_double),
        ("interrupted", _Interrupted),
        ("context", c_void_p),
        ("death_handler", c_void_p),
        ("index", c_int64),
        ("last_call_seconds", c_double),
        ("min_jobs", c_int),
        ("has_index", c_int),
        ("growable", c_int),
        ("on_death", c_int),
        ("quiet", c_int),
        ("share_devices", c_int),
    )


def group_fields(
    index: int | None, min_jobs: int | None, last_call: float, on_death: OnDeath | None
) -> dict[str, float]:
    if on_death not in _ON_DEATH:
        raise Error(Status.INVALID, f'`on_death` is {on_death!r}, but must be "end" or "notify"')
    return {
        "index": c_number(index or 0, "index", 64),
        "has_index": index is not None,
        "min_jobs": c_number(min_jobs or 0, "min_jobs"),
        "last_call_seconds": last_call,
        "on_death": _ON_DEATH[on_death],
    }


@contextlib.contextmanager
def held_signal_exceptions() -> Iterator[list[BaseException]]:
    """Collects what signal handlers raise, and raises it at the end. In a callback, ctypes would drop it."""
    raised: list[BaseException] = []
    handlers: dict[int, Callable[[int, FrameType | None], Any]] = {}

    def run_handler(number: int, frame: FrameType | None) -> None:
        try:
            handlers[number](number, frame)
        except BaseException as exception:
            raised.append(exception)

    if threading.current_thread() is threading.main_thread():
        for number in signal.valid_signals():
            if callable(handler := signal.getsignal(number)):
                handlers[number] = handler
                signal.signal(number, run_handler)
    try:
        yield raised
    finally:
        for held, original in handlers.items():
            if signal.getsignal(held) is run_handler:
                signal.signal(held, original)
        if raised:
            raise raised[0] from None


@contextlib.contextmanager
def waiting(timeout: float | None = None, **fields: float) -> Iterator[Any]:
    """Gives a pointer to the options for one call, which Ctrl-C then interrupts."""
    if timeout is not None and not timeout >= 0:
        raise Error(Status.INVALID, f"`timeout` is {timeout}, but must be a number of seconds, 0 or more")
    with held_signal_exceptions() as raised:
        seconds = 0 if timeout is None else max(timeout, _NO_WAIT)
        yield ctypes.byref(Options(ctypes.sizeof(Options), seconds, _Interrupted(lambda _: len(raised)), **fields))
