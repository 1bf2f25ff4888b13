"""Scripts that take the place of a scheduler's commands."""

from .cluster import Cluster


def in_front_of(cluster: Cluster, command: str, script: str) -> None:
    """Has `script` run in the command's place while the file `trouble` exists. There $real is the command itself."""
    folder = cluster.folder / "wrappers"
    if not folder.exists():
        folder.mkdir()
        cluster.env["PATH"] = f"{folder}:{cluster.env['PATH']}"
    lines = f'#!/bin/sh\nreal=/usr/bin/{command}\n[ -e {cluster.folder}/trouble ] || exec $real "$@"\n{script}\n'
    (folder / command).write_text(lines)
    (folder / command).chmod(0o755)
