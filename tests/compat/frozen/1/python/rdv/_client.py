"""Names, fences and groups without MPI."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from ctypes import byref, c_size_t, c_void_p, string_at
from types import TracebackType

from ._library import Error, Status, c_number, c_text, check_status, library
from ._options import OnDeath, group_fields, waiting

_PERSISTENT, _REPLACE, _WAIT, _TAKE = 1, 2, 4, 8
_ANY_RANK = -1


class _Handle:
    """A C handle that is released only when no thread is in a call on it."""

    def __init__(self, pointer: c_void_p, closed_message: str) -> None:
        self._pointer = pointer
        self._closed_message = closed_message
        self._lock = threading.RLock()
        self._users = 0
        self._release: Callable[[c_void_p], None] | None = None

    @contextlib.contextmanager
    def use(self) -> Iterator[c_void_p]:
        with self._lock:
            if self._release:
                raise Error(Status.INVALID, self._closed_message)
            self._users += 1
        try:
            yield self._pointer
        finally:
            with self._lock:
                self._users -= 1
                self._release_if_idle()

    def close(self, release: Callable[[c_void_p], None]) -> None:
        with self._lock:
            if not self._release:
                self._release = release
                self._release_if_idle()

    def _release_if_idle(self) -> None:
        if self._release and not self._users:
            self._release(self._pointer)


def _as_bytes(data: bytes | str) -> bytes:
    return data.encode() if isinstance(data, str) else memoryview(data).tobytes()


def _take_entries(entries: c_void_p) -> list[bytes]:
    size = c_size_t()
    try:
        ranks = range(library.rdv_entries_count(entries))
        return [string_at(library.rdv_entries_get(entries, rank, byref(size)), size.value) for rank in ranks]
    finally:
        library.rdv_entries_free(entries)


class Group:
    """This job's seat in a sealed group. As a context manager it leaves; an exception fails the group."""

    def __init__(self, pointer: c_void_p) -> None:
        self._handle = _Handle(pointer, "this job has left the group")
        self.jobs: int = library.rdv_group_jobs(pointer)
        self.position: int = library.rdv_group_position(pointer)
        self.first_rank: int = library.rdv_group_first_rank(pointer, self.position)
        self.total_ranks: int = library.rdv_group_first_rank(pointer, self.jobs)

    def fence(self, data: bytes | str = b"", *, timeout: float | None = None, quiet: bool = False) -> list[bytes]:
        """Waits for all the group's jobs, and returns their data in order of position."""
        own, entries = _as_bytes(data), c_void_p()
        with self._handle.use() as group, waiting(timeout, quiet=quiet) as options:
            check_status(library.rdv_group_fence(group, own, len(own), options, byref(entries)))
            return _take_entries(entries)

    def check(self) -> None:
        """Raises GROUP_FAILED once a member has died. Never waits."""
        with self._handle.use() as group:
            check_status(library.rdv_group_check(group))

    def leave(self, failure: str | None = None) -> None:
        reason = None if failure is None else failure.replace("\0", " ").encode(errors="replace")
        self._handle.close(lambda group: library.rdv_group_leave(group, reason))

    def __enter__(self) -> "Group":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        clean = error is None or (isinstance(error, SystemExit) and not error.code)
        self.leave(None if clean else f"it raised {error!r}")


class Client:
    """One lease on the server. What it owns goes when it is closed or the process ends.

    `timeout` is in seconds: 0 does not wait, math.inf has no limit, and None leaves it to RDV_TIMEOUT.
    """

    def __init__(self, uri: str | os.PathLike[str] | None = None) -> None:
        """`uri` is a URI or its file's path; by default, RDV_URI."""
        pointer = c_void_p()
        check_status(library.rdv_client_open(None if uri is None else c_text(os.fspath(uri)), byref(pointer)))
        self._handle = _Handle(pointer, "this client is closed")

    def publish(
        self,
        name: str,
        value: bytes | str,
        *,
        persistent: bool = False,
        replace: bool = False,
        timeout: float | None = None,
    ) -> None:
        data, flags = _as_bytes(value), (_PERSISTENT if persistent else 0) | (_REPLACE if replace else 0)
        with self._handle.use() as client, waiting(timeout) as options:
            check_status(library.rdv_publish(client, c_text(name), data, len(data), flags, options))

    def lookup(
        self, name: str, *, wait: bool = False, take: bool = False, timeout: float | None = None, quiet: bool = False
    ) -> bytes:
        """With `take`, the name is removed and exactly one caller gets its value."""
        value, size, flags = c_void_p(), c_size_t(), (_WAIT if wait else 0) | (_TAKE if take else 0)
        with self._handle.use() as client, waiting(timeout, quiet=quiet) as options:
            check_status(library.rdv_lookup(client, c_text(name), flags, options, byref(value), byref(size)))
            try:
                return string_at(value, size.value)
            finally:
                library.rdv_free(value)

    def unpublish(self, name: str, *, timeout: float | None = None) -> None:
        with self._handle.use() as client, waiting(timeout) as options:
            check_status(library.rdv_unpublish(client, c_text(name), options))

    def fence(
        self,
        name: str,
        size: int,
        data: bytes | str = b"",
        *,
        rank: int | None = None,
        timeout: float | None = None,
        quiet: bool = False,
    ) -> list[bytes]:
        """Waits for `size` callers, and returns their data in order of rank, or else of arrival."""
        own, entries = _as_bytes(data), c_void_p()
        place = c_number(size, "size"), _ANY_RANK if rank is None else c_number(rank, "rank")
        with self._handle.use() as client, waiting(timeout, quiet=quiet) as options:
            check_status(library.rdv_fence(client, c_text(name), *place, own, len(own), options, byref(entries)))
            return _take_entries(entries)

    def join(
        self,
        name: str,
        jobs: int,
        *,
        ranks: int = 1,
        index: int | None = None,
        min_jobs: int | None = None,
        last_call: float = 0,
        on_death: OnDeath | None = None,
        timeout: float | None = None,
        quiet: bool = False,
    ) -> Group:
        """Waits until `jobs` jobs have come. rdv.join describes the arguments."""
        group, sizes = c_void_p(), (c_number(jobs, "jobs"), c_number(ranks, "ranks"))
        fields = group_fields(index, min_jobs, last_call, on_death)
        with self._handle.use() as client, waiting(timeout, quiet=quiet, **fields) as options:
            check_status(library.rdv_group_join(client, c_text(name), *sizes, options, byref(group)))
            return Group(group)

    def close(self) -> None:
        self._handle.close(library.rdv_client_close)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()
