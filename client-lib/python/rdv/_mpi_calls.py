"""Fills rdv_mpi_calls (see <rdv/mpi_calls.h>) from mpi4py. Importing this initializes MPI."""

import atexit
import ctypes
import sys
import traceback
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from typing import Any, TypeVar

from mpi4py import MPI

from ._library import library
from ._options import held_signal_exceptions

_Function = TypeVar("_Function", bound=Callable[..., None])
_IntOut = POINTER(c_int)
_TEXT_BYTES = 16384

# In the order of the C struct, which is the order of the definitions below.
_callbacks: dict[str, Any] = {}
_requests: dict[int, MPI.Request] = {}
_error_handlers: dict[int, list[MPI.Errhandler]] = {}


def _callback(*argument_types: Any) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        def with_error_code(*arguments: Any) -> int:
            try:
                function(*arguments)
            except MPI.Exception as error:
                return int(error.Get_error_code())
            except Exception:
                traceback.print_exc()
                return int(MPI.ERR_INTERN)
            return 0

        _callbacks[function.__name__] = ctypes.CFUNCTYPE(c_int, *argument_types)(with_error_code)
        return function

    return register


def _write(address: int, text: str) -> None:
    data = text.encode()[: _TEXT_BYTES - 1]
    ctypes.memmove(address, data, len(data))


def _buffer(address: int, size: int, datatype: MPI.Datatype = MPI.BYTE) -> list[Any]:
    return [(ctypes.c_char * size).from_address(address), datatype]


def _keep(request: MPI.Request) -> int:
    handle: int = request.py2f()
    _requests[handle] = request
    return handle


@_callback(c_void_p)
def get_library_version(text: int) -> None:
    _write(text, MPI.Get_library_version())


@_callback(c_int, c_void_p)
def error_string(code: int, text: int) -> None:
    _write(text, MPI.Get_error_string(code))


@_callback(c_int, _IntOut)
def comm_rank(comm: int, rank: Any) -> None:
    rank[0] = MPI.Comm.f2py(comm).Get_rank()


@_callback(c_int, _IntOut)
def comm_size(comm: int, size: Any) -> None:
    size[0] = MPI.Comm.f2py(comm).Get_size()


@_callback(c_int, _IntOut)
def comm_test_inter(comm: int, is_inter: Any) -> None:
    is_inter[0] = MPI.Comm.f2py(comm).Is_inter()


@_callback(c_int, _IntOut)
def comm_dup(comm: int, copy: Any) -> None:
    copy[0] = MPI.Comm.f2py(comm).Dup().py2f()


@_callback(c_int)
def comm_free(comm: int) -> None:
    MPI.Comm.f2py(comm).Free()


@_callback(c_int, _IntOut)
def comm_get_errhandler(comm: int, handler: Any) -> None:
    found = MPI.Comm.f2py(comm).Get_errhandler()
    handler[0] = found.py2f()
    _error_handlers.setdefault(handler[0], []).append(found)


@_callback(c_int, c_int)
def comm_set_errhandler(comm: int, handler: int) -> None:
    chosen = MPI.ERRORS_RETURN if handler == MPI.ERRORS_RETURN.py2f() else _error_handlers[handler][-1]
    MPI.Comm.f2py(comm).Set_errhandler(chosen)


@_callback(c_int)
def errhandler_free(handler: int) -> None:
    _error_handlers[handler].pop().Free()


@_callback(c_void_p, c_int, c_int, c_int, _IntOut)
def ibcast(data: int, size: int, root: int, comm: int, request: Any) -> None:
    request[0] = _keep(MPI.Comm.f2py(comm).Ibcast(_buffer(data, size), root))


@_callback(c_void_p, c_int, c_void_p, c_int, c_int, _IntOut)
def iallgather(own: int, size: int, gathered: int, total_size: int, comm: int, request: Any) -> None:
    request[0] = _keep(MPI.Comm.f2py(comm).Iallgather(_buffer(own, size), _buffer(gathered, total_size)))


@_callback(c_void_p, c_void_p, c_int, _IntOut)
def iallreduce_min(own: int, least: int, comm: int, request: Any) -> None:
    source, target = (_buffer(address, ctypes.sizeof(c_int), MPI.INT) for address in (own, least))
    request[0] = _keep(MPI.Comm.f2py(comm).Iallreduce(source, target, MPI.MIN))


@_callback(c_int, _IntOut)
def test(request: int, done: Any) -> None:
    pending = _requests.pop(request)
    done[0] = pending.Test()
    if not done[0]:
        _requests[request] = pending


@_callback(c_void_p)
def open_port(text: int) -> None:
    _write(text, MPI.Open_port())


@_callback(c_char_p)
def close_port(port: bytes) -> None:
    MPI.Close_port(port.decode())


@_callback(c_char_p, c_int, _IntOut)
def comm_accept(port: bytes, comm: int, inter: Any) -> None:
    inter[0] = MPI.Intracomm(MPI.Comm.f2py(comm)).Accept(port.decode()).py2f()


@_callback(c_char_p, c_int, _IntOut)
def comm_connect(port: bytes, comm: int, inter: Any) -> None:
    inter[0] = MPI.Intracomm(MPI.Comm.f2py(comm)).Connect(port.decode()).py2f()


@_callback(c_int, c_int, _IntOut)
def intercomm_merge(inter: int, high: int, merged: Any) -> None:
    merged[0] = MPI.Intercomm(MPI.Comm.f2py(inter)).Merge(bool(high)).py2f()


@_callback()
def watch_finalize() -> None:
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: _leave_groups()), True)
    atexit.register(_at_exit)


@_callback(c_int)
def iprobe(comm: int) -> None:
    MPI.Comm.f2py(comm).Iprobe()


@_callback(c_int, c_int, _IntOut)
def comm_split(comm: int, color: int, part: Any) -> None:
    part[0] = MPI.Intracomm(MPI.Comm.f2py(comm)).Split(color, 0).py2f()


def _leave_groups() -> None:
    with held_signal_exceptions():
        library.rdv_mpi_finalizing()


def _at_exit() -> None:
    """Leaves the groups now, because mpi4py finalizes MPI only when no Python can run any more.

    After an uncaught exception it does not leave, so that the job counts as dead.
    """
    crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    if not crashed and not MPI.Is_finalized():
        _leave_groups()


class _Calls(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        *((name, c_int) for name in ("running", "comm_null", "comm_world", "comm_self", "errors_return")),
        *((name, type(callback)) for name, callback in _callbacks.items()),
    )


def table_and_handle(comm: MPI.Comm | None) -> tuple[Any, int]:
    """A pointer to the table, and the handle of `comm`, which is COMM_WORLD by default."""
    if not MPI.Is_initialized() or MPI.Is_finalized():
        return ctypes.byref(_Calls(ctypes.sizeof(_Calls))), 0
    constants = (constant.py2f() for constant in (MPI.COMM_NULL, MPI.COMM_WORLD, MPI.COMM_SELF, MPI.ERRORS_RETURN))
    table = _Calls(ctypes.sizeof(_Calls), 1, *constants, **_callbacks)
    return ctypes.byref(table), (MPI.COMM_WORLD if comm is None else comm).py2f()


def intracomm(handle: int) -> MPI.Intracomm:
    return MPI.Intracomm(MPI.Comm.f2py(handle))


def intercomm(handle: int) -> MPI.Intercomm:
    return MPI.Intercomm(MPI.Comm.f2py(handle))
