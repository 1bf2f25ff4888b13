"""Test hosts that run another system, from scripts/make-roots, with the tarball of scripts/tarball."""

import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

import pytest

from .cluster import Cluster
from .hosts import require_real_root
from .paths import MPI_DIR, SOURCE
from .process import Process

USER = 1000
PREFIX = "/work/my rdv"


def require_tool(folder: str) -> None:
    require_real_root()
    if not (MPI_DIR / folder / ".complete").exists():
        pytest.skip(f"{folder} is not under RDV_TEST_MPI_DIR; scripts/test makes it for this tier")


def unpack_tarball(folder: Path) -> Path:
    tarballs = list(SOURCE.glob("build-tarball/rdv-*.tar.gz"))
    if not tarballs:
        pytest.skip("the tarball is not made; scripts/test does that for this tier")
    subprocess.run(["tar", "--extract", "--file", max(tarballs), "--directory", folder], check=True)
    [prefix] = folder.iterdir()
    return prefix


class Guest:
    """Runs commands as an ordinary user. The test's folder is its /work, and the tarball is at PREFIX."""

    def __init__(
        self, cluster: Cluster, root: str, tarball: Path, env: Mapping[str, str], tool: Path | None = None
    ) -> None:
        require_tool(f"roots/{root}")
        shutil.chown(cluster.folder, USER, USER)
        self.host, self.root = cluster.host(), MPI_DIR / "roots" / root
        mounts: dict[object, object] = {cluster.folder: "/work", tarball: PREFIX, "/etc/hosts": "/etc/hosts"}
        mounts |= {folder: folder for folder in ("/proc", "/dev", "/sys", "/tmp", tool) if folder}
        for source, target in mounts.items():
            mkdir = [] if target == "/etc/hosts" else ["-o", "X-mount.mkdir"]
            self.host.run("mount", "--rbind", *mkdir, source, f"{self.root}{target}").succeeds()
        self.env = {"PATH": f"{PREFIX}/bin:/usr/bin:/bin", "HOME": "/work", "RDV_URI": "/work/uri", **env}

    def start(self, *command: object, **env: str) -> Process:
        variables = [f"{name}={value}" for name, value in {**self.env, **env}.items()]
        enter = ["/usr/sbin/chroot", f"--userspec={USER}:{USER}", self.root, "env", "-i", "--chdir=/work"]
        return self.host.start(*enter, *variables, *command)
