"""Jobs that run programs/join.c."""

import re
from collections.abc import Sequence

from .hosts import Environment, Host
from .mpis import Mpi
from .process import PATIENCE, Process

GROUP = "ocean"


def start_join(
    mpi: Mpi,
    host: Host,
    jobs: int,
    *options: str,
    ranks: int | None = 1,
    env: Environment | None = None,
    own_session: bool = True,
) -> Process:
    return mpi.start(host, mpi.compile("join.c"), GROUP, jobs, *options, ranks=ranks, env=env, own_session=own_session)


def expect_merged(jobs: Sequence[Process], ranks: Sequence[int] | None = None, timeout: float = PATIENCE) -> None:
    """All jobs exit with 0, and had their `ranks`, by default one each, in the order of this list."""
    ranks = ranks or [1] * len(jobs)
    places = [re.findall(r"^merged (.*)$", job.succeeds(timeout).stdout, re.MULTILINE) for job in jobs]
    expected = [[f"{sum(ranks[:position])}+{count} of {sum(ranks)}"] for position, count in enumerate(ranks)]
    assert places == expected, f"{places} instead of {expected}"
