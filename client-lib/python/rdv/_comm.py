"""<rdv/mpi.h> for mpi4py, which is imported on first use. All but `check` and `time_left` are collective."""

from __future__ import annotations

from ctypes import byref, c_double, c_int
from typing import TYPE_CHECKING, Any, NamedTuple

from ._library import Error, Status, c_number, c_text, check_status, library, mpi_came_first
from ._options import OnDeath, group_fields, held_signal_exceptions, waiting

if TYPE_CHECKING:
    from mpi4py import MPI


def _result_of(function: Any, *arguments: Any) -> int:
    result = c_int()
    try:
        check_status(function(*arguments, byref(result)))
    except Error as error:
        if mpi_came_first and error.status == Status.UNSUPPORTED and "without librdvclient" in error.message:
            advice = "put `import rdv` before `from mpi4py import MPI`, or start Python with `rdv exec --`"
            raise Error(error.status, f"Open MPI was loaded before rdv, so it cannot connect: {advice}") from None
        raise
    return result.value


def join(
    group: str,
    jobs: int,
    local: MPI.Intracomm | None = None,
    *,
    index: int | None = None,
    min_jobs: int | None = None,
    last_call: float = 0,
    growable: bool = False,
    on_death: OnDeath | None = None,
    timeout: float | None = None,
    quiet: bool = False,
) -> MPI.Intracomm:
    """Waits until `jobs` jobs have called it with this `group`, and merges their `local` (COMM_WORLD).

    Jobs are ordered by `index`. Once `min_jobs` wait, the group starts `last_call` seconds later with those
    that have come; if it is `growable`, later ones wait for `grow`. When a member dies, `on_death="end"`
    ends this process, and `"notify"` makes `check` raise. `timeout` is in seconds.
    """
    from ._mpi_calls import intracomm, table_and_handle

    table, comm = table_and_handle(local)
    fields = group_fields(index, min_jobs, last_call, on_death)
    with waiting(timeout, quiet=quiet, growable=growable, **fields) as options:
        return intracomm(_result_of(library.rdv_mpi_join, table, c_text(group), c_number(jobs, "jobs"), comm, options))


def _meet(function: Any, name: str, local: MPI.Intracomm | None, timeout: float | None, quiet: bool) -> MPI.Intercomm:
    from ._mpi_calls import intercomm, table_and_handle

    table, comm = table_and_handle(local)
    with waiting(timeout, quiet=quiet) as options:
        return intercomm(_result_of(function, table, c_text(name), comm, options))


def accept(
    name: str, local: MPI.Intracomm | None = None, *, timeout: float | None = None, quiet: bool = False
) -> MPI.Intercomm:
    """Waits for one job that calls `connect` with this `name`."""
    return _meet(library.rdv_mpi_accept, name, local, timeout, quiet)


def connect(
    name: str, local: MPI.Intracomm | None = None, *, timeout: float | None = None, quiet: bool = False
) -> MPI.Intercomm:
    """Waits its turn with a job that calls `accept` with this `name`."""
    return _meet(library.rdv_mpi_connect, name, local, timeout, quiet)


def late_jobs(group: str, merged: MPI.Intracomm) -> int:
    """How many jobs wait to enter a growable group. Never waits for the server."""
    from ._mpi_calls import table_and_handle

    table, comm = table_and_handle(merged)
    with held_signal_exceptions():
        return _result_of(library.rdv_mpi_late_jobs, table, c_text(group), comm)


def grow(group: str, merged: MPI.Intracomm, *, timeout: float | None = None) -> MPI.Intracomm:
    """Admits the jobs that wait. They follow the existing ranks in the communicator that it returns."""
    from ._mpi_calls import intracomm, table_and_handle

    table, comm = table_and_handle(merged)
    with waiting(timeout) as options:
        return intracomm(_result_of(library.rdv_mpi_grow, table, c_text(group), comm, options))


def shrink(group: str, merged: MPI.Intracomm, leaves: bool, *, timeout: float | None = None) -> MPI.Intracomm:
    """Removes the jobs in which any rank `leaves`. They get COMM_NULL, which is false; the others, their new comm."""
    from ._mpi_calls import intracomm, table_and_handle

    table, comm = table_and_handle(merged)
    with waiting(timeout) as options:
        return intracomm(_result_of(library.rdv_mpi_shrink, table, c_text(group), comm, bool(leaves), options))


class TimeLeft(NamedTuple):
    """In seconds; math.inf where no limit is known."""

    group: float
    job: float


def time_left(group: str) -> TimeLeft:
    """Until a scheduler ends the first of the group's jobs, and until it ends this one. Never waits."""
    of_group, of_job = c_double(), c_double()
    check_status(library.rdv_mpi_time_left(c_text(group), byref(of_group), byref(of_job)))
    return TimeLeft(of_group.value, of_job.value)


def split_by_host(comm: MPI.Intracomm) -> MPI.Intracomm:
    """The ranks of `comm` on this rank's host, whichever jobs they belong to."""
    from ._mpi_calls import intracomm, table_and_handle

    with held_signal_exceptions():
        return intracomm(_result_of(library.rdv_mpi_split_by_host, *table_and_handle(comm)))


def device(comm: MPI.Intracomm | None = None, *, share: bool = False) -> int:
    """A GPU that no other rank of `comm` gets, as an index into those that this rank sees."""
    from ._mpi_calls import table_and_handle

    with waiting(share_devices=share) as options:
        return _result_of(library.rdv_mpi_device, *table_and_handle(comm), options)


def check(group: str) -> None:
    """Under `on_death="notify"`, raises GROUP_FAILED once a member has died. Never waits."""
    check_status(library.rdv_mpi_check(c_text(group)))


def leave(group: str) -> None:
    """Leaves the group now, as the end of the program would later."""
    with held_signal_exceptions():
        check_status(library.rdv_mpi_leave(c_text(group)))
