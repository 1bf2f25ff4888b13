"""Loads librdvclient, and turns its statuses into exceptions."""

import ctypes
import enum
import shutil
import sys
from collections.abc import Iterator
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

_FILE = "librdvclient.so.0"

# Open MPI can connect only if librdvclient was loaded before it.
mpi_came_first = "mpi4py.MPI" in sys.modules


class Status(enum.IntEnum):
    """rdv_status in <rdv/rdv.h>."""

    OK = 0
    INVALID = 1
    NOT_FOUND = 2
    EXISTS = 3
    TIMED_OUT = 4
    CANCELLED = 5
    MISMATCH = 6
    GROUP_FULL = 7
    GROUP_ENDED = 8
    GROUP_FAILED = 9
    PEER_GONE = 10
    LIMIT = 11
    STORAGE = 12
    STOPPED = 13
    HISTORY_DROPPED = 14
    UNSUPPORTED = 15
    BAD_URI = 16
    DENIED = 17
    MPI = 18
    SYSTEM = 19


class Error(Exception):
    """Programs branch on `status`; the text is for people."""

    __module__ = "rdv"  # The name that a traceback shows is the one to catch.

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(status, message)
        self.status = status
        self.message = message

    def __str__(self) -> str:
        return self.message


def _candidates() -> Iterator[str]:
    program = shutil.which("rdv")
    for prefix in [*([Path(program).resolve().parents[1]] if program else []), Path(sys.prefix)]:
        yield from map(str, sorted(prefix.glob(f"lib*/{_FILE}")))
    yield _FILE


def _load() -> ctypes.CDLL:
    problems = []
    for candidate in _candidates():
        try:
            return ctypes.CDLL(candidate, ctypes.RTLD_GLOBAL)
        except OSError as error:
            problems.append(str(error))
    raise ImportError(f"rdv needs {_FILE}: install rdv and put its bin folder on PATH ({'; '.join(problems)})")


library = _load()

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "last_error": (c_char_p,),
    "version": (c_char_p,),
    "free": (None, c_void_p),
    "client_open": (c_int, c_char_p, c_void_p),
    "client_close": (None, c_void_p),
    "publish": (c_int, c_void_p, c_char_p, c_char_p, c_size_t, c_int, c_void_p),
    "lookup": (c_int, c_void_p, c_char_p, c_int, c_void_p, c_void_p, c_void_p),
    "unpublish": (c_int, c_void_p, c_char_p, c_void_p),
    "fence": (c_int, c_void_p, c_char_p, c_int, c_int, c_char_p, c_size_t, c_void_p, c_void_p),
    "entries_count": (c_int, c_void_p),
    "entries_get": (c_void_p, c_void_p, c_int, c_void_p),
    "entries_free": (None, c_void_p),
    "group_join": (c_int, c_void_p, c_char_p, c_int, c_int, c_void_p, c_void_p),
    "group_jobs": (c_int, c_void_p),
    "group_position": (c_int, c_void_p),
    "group_first_rank": (c_int, c_void_p, c_int),
    "group_fence": (c_int, c_void_p, c_char_p, c_size_t, c_void_p, c_void_p),
    "group_check": (c_int, c_void_p),
    "group_leave": (None, c_void_p, c_char_p),
    "mpi_join": (c_int, c_void_p, c_char_p, c_int, c_int, c_void_p, c_void_p),
    "mpi_accept": (c_int, c_void_p, c_char_p, c_int, c_void_p, c_void_p),
    "mpi_connect": (c_int, c_void_p, c_char_p, c_int, c_void_p, c_void_p),
    "mpi_late_jobs": (c_int, c_void_p, c_char_p, c_int, c_void_p),
    "mpi_grow": (c_int, c_void_p, c_char_p, c_int, c_void_p, c_void_p),
    "mpi_shrink": (c_int, c_void_p, c_char_p, c_int, c_int, c_void_p, c_void_p),
    "mpi_time_left": (c_int, c_char_p, c_void_p, c_void_p),
    "mpi_split_by_host": (c_int, c_void_p, c_int, c_void_p),
    "mpi_device": (c_int, c_void_p, c_int, c_void_p, c_void_p),
    "mpi_check": (c_int, c_char_p),
    "mpi_leave": (c_int, c_char_p),
    "mpi_finalizing": (None,),
}
for _name, (_result, *_arguments) in _SIGNATURES.items():
    _function = getattr(library, f"rdv_{_name}")
    _function.restype, _function.argtypes = _result, _arguments


def check_status(status: int) -> None:
    if status != Status.OK:
        raise Error(Status(status), library.rdv_last_error().decode(errors="replace"))


def c_text(text: str) -> bytes:
    """Encodes `text`, and refuses a NUL, at which C would silently cut it."""
    if "\0" in text:
        raise Error(Status.INVALID, f"{text!r} holds a NUL character")
    return text.encode(errors="surrogateescape")


def c_number(number: int, name: str, bits: int = 32) -> int:
    """Refuses a number that is too large, since ctypes would silently drop its upper bits."""
    if not -(1 << bits - 1) <= number < 1 << bits - 1:
        raise Error(Status.INVALID, f"`{name}` is {number}, which does not fit in {bits} bits")
    return number
