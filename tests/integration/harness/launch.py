"""Starts jobs under `rdv run`."""

from collections.abc import Sequence
from typing import Any

from .hosts import Host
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


def start_hold(
    host: Host, *script: object, jobs: int = 1, slots: int = 1, flags: Sequence[object] = (), **options: Any
) -> Process:
    """One job of the held group "g"."""
    words = ["--", *script] if script else []
    return host.start("rdv", "hold", "--group", "g", "--jobs", jobs, "-n", slots, *flags, *words, **options)


def start_step(host: Host, *arguments: object, **options: Any) -> Process:
    return host.start("rdv", "mpiexec", "--group", "g", *arguments, **options)
