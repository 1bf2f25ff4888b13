"""Starts jobs under `rdv run`."""

from collections.abc import Sequence
from typing import Any

import pytest

from .hosts import Host
from .mpis import ALL_MPIS, MPIS
from .process import Process


def start_job(
    host: Host, *command: object, jobs: object = 1, group: str = "g", flags: Sequence[object] = (), **options: Any
) -> Process:
    return host.start("rdv", "run", "--group", group, "--jobs", jobs, *flags, "--", *command, **options)


def start_group(
    hosts: Sequence[Host],
    *command: object,
    ranks: Sequence[int] = (1,),
    flags: Sequence[object] = (),
    env: dict[str, object] | None = None,
    **options: Any,
) -> list[Process]:
    """One job per entry of `hosts`, in that order. `ranks` is repeated as far as needed."""
    return [
        start_job(
            host,
            *command,
            jobs=len(hosts),
            flags=["-n", ranks[index % len(ranks)], *flags],
            env={"RDV_INDEX": index, **(env or {})},
            **options,
        )
        for index, host in enumerate(hosts)
    ]


def on_mpis_by_tier(names: Sequence[str] = ALL_MPIS) -> pytest.MarkDecorator:
    """Like on_mpis, but only Debian's are in the default tier."""
    cases = [pytest.param(name, marks=[pytest.mark.ci] if MPIS[name].prefix else []) for name in names]
    return pytest.mark.parametrize("mpi", cases, indirect=True)
