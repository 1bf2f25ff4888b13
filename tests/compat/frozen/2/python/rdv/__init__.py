"""Merges separately started processes into one MPI communicator; names, fences and groups without MPI.

import rdv  # before mpi4py.MPI
comm = rdv.join("ocean", jobs=8)
"""

from ._client import Client, Group
from ._comm import (
    TimeLeft,
    accept,
    check,
    connect,
    device,
    grow,
    join,
    late_jobs,
    leave,
    shrink,
    split_by_host,
    time_left,
)
from ._library import Error, Status, library

__version__: str = library.rdv_version().decode()

__all__ = [
    "Client",
    "Error",
    "Group",
    "Status",
    "TimeLeft",
    "accept",
    "check",
    "connect",
    "device",
    "grow",
    "join",
    "late_jobs",
    "leave",
    "shrink",
    "split_by_host",
    "time_left",
]
