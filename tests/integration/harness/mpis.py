"""The six MPIs: how each one compiles and launches, and the settings it needs on a small machine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from .compiling import WITH_RDV, build_once, sanitizer_flags
from .hosts import Environment, Host, require_hosts
from .paths import MPI_DIR
from .process import Process

# Debian 12 has Open MPI 4, whose daemon this is, and Debian 13 has 5.
SYSTEM_OPEN_MPI = "openmpi4" if Path("/usr/bin/orted").exists() else "openmpi5"


@dataclass(frozen=True)
class Mpi:
    name: str
    compiler: list[str]
    launcher: list[str]
    # For every run, under its own launcher or under `rdv run`.
    env: Mapping[str, str]
    # What connect and accept need on top of that.
    connect_env: Mapping[str, str] = field(default_factory=dict)
    link_flags: list[str] = field(default_factory=list)
    # None for Debian's.
    prefix: Path | None = None
    # It may never return from MPI_Finalize in a world of several hosts, under its own launcher too.
    hangs_at_end_between_hosts: bool = False

    def require(self) -> None:
        if not Path(self.launcher[0]).exists():
            pytest.skip(f"{self.name} is not installed" + (" under RDV_TEST_MPI_DIR" if self.prefix else ""))
        if self.name != SYSTEM_OPEN_MPI:  # The only one that the harness can keep on loopback.
            require_hosts()

    def compile(self, source: str | Path, *flags: str, rdv: bool = True) -> Path:
        """Builds `source`, a path or a name in programs/, unless that is done. `rdv` links librdvclient."""
        if rdv and sanitizer_flags():
            pytest.skip("the MPIs are not built with this build's sanitizer, so they cannot load its library")
        return build_once(self.compiler, source, [*flags, *(WITH_RDV if rdv else []), *self.link_flags], self.env)

    def start(
        self, host: Host, *command: object, ranks: int | None = 1, env: Environment | None = None, **options: Any
    ) -> Process:
        """One job under this MPI's own launcher, ready to connect. With `ranks=None`, a singleton."""
        launcher = [] if ranks is None else [*self.launcher, "-n", ranks]
        return host.start(*launcher, *command, env={**self.env, **self.connect_env, **(env or {})}, **options)

    def where_it_can_end(self, hosts: Sequence[Host]) -> list[Host]:
        """These hosts, or the first one as often, for a world that has to get through MPI_Finalize."""
        return [hosts[0]] * len(hosts) if self.hangs_at_end_between_hosts else list(hosts)

    def end_after_death(self, job: Process) -> None:
        """Once a rank has died, Open MPI's MPI_Finalize may hang in the survivors, without rdv too."""
        assert self.name in OPEN_MPIS
        job.stop()

    def expect_end(self, jobs: Sequence[Process], hosts: Sequence[Host]) -> None:
        """The jobs of a world on `hosts` have done their work, and exit with 0 unless this MPI itself may hang."""
        for job in jobs:
            if self.hangs_at_end_between_hosts and len(set(hosts)) > 1:
                job.stop()
            else:
                job.succeeds()


_OPEN_MPI_FLAGS = ["--oversubscribe", "--bind-to", "none"]
_OPEN_MPI_ENV = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    # Skips the slow search for fabrics that test hosts do not have.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader,tcp",
    # Test hosts have no ssh, and no job here leaves its host.
    "OMPI_MCA_plm_rsh_agent": "false",
}
_CH4_CONNECT_ENV = {"MPIR_CVAR_CH4_NETMOD": "ofi"}


def _open_mpi(name: str) -> Mpi:
    env = dict(_OPEN_MPI_ENV)
    if name == "openmpi5":
        env["OMPI_MCA_btl"] = "self,sm,tcp"
        del env["OMPI_MCA_plm_rsh_agent"]
    if name == SYSTEM_OPEN_MPI:
        return Mpi(name, ["/usr/bin/mpicc.openmpi"], ["/usr/bin/mpirun.openmpi", *_OPEN_MPI_FLAGS], env)
    prefix = MPI_DIR / name
    env["OMPI_CC"] = "gcc"
    return Mpi(name, [f"{prefix}/bin/mpicc"], [f"{prefix}/bin/mpirun", *_OPEN_MPI_FLAGS], env, prefix=prefix)


def _mpich_family(prefix: Path) -> Mpi:
    compiler, launcher, rpath = f"{prefix}/bin/mpicc", f"{prefix}/bin/mpiexec", f"-Wl,-rpath,{prefix}/lib"
    return Mpi(prefix.name, [compiler], [launcher], {"MPICH_CC": "gcc"}, _CH4_CONNECT_ENV, [rpath], prefix)


def _intel_mpi(prefix: Path) -> Mpi:
    """The package is only a runtime. It has MPICH's ABI, so Debian's MPICH lends the header."""
    headers = [f"-I{folder}" for folder in Path("/usr/include").glob("*/mpich")]
    env = {"I_MPI_ROOT": str(prefix), "FI_PROVIDER_PATH": f"{prefix}/lib", "FI_PROVIDER": "tcp", "I_MPI_PIN": "0"}
    link_flags = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi"]
    # It chooses this by itself on some processors: one look at the network in so many tests.
    connect_env = {"I_MPI_SHM_SPIN_RATIO": "10000"}
    return Mpi(prefix.name, ["gcc", *headers], [f"{prefix}/bin/mpiexec"], env, connect_env, link_flags, prefix)


MPIS = {
    mpi.name: mpi
    for mpi in (
        _open_mpi("openmpi4"),
        _open_mpi("openmpi5"),
        Mpi("mpich4", ["/usr/bin/mpicc.mpich"], ["/usr/bin/mpiexec.mpich"], {}, hangs_at_end_between_hosts=True),
        _mpich_family(MPI_DIR / "mpich5"),
        _mpich_family(MPI_DIR / "mvapich"),
        _intel_mpi(MPI_DIR / "impi"),
    )
}
ALL_MPIS = tuple(MPIS)
OPEN_MPIS = ("openmpi4", "openmpi5")
CONNECTING_MPIS = tuple(name for name in MPIS if name != "mpich4")

# On the device that can connect, MVAPICH 4.1 hangs in reordering a graph under its own mpiexec too.
GRAPH_MPIS = tuple(name for name in CONNECTING_MPIS if name != "mvapich")


def on_mpis(*names: str) -> pytest.MarkDecorator:
    """Runs a test once for each of these MPIs, which it gets as the fixture `mpi`."""
    return pytest.mark.parametrize("mpi", names, indirect=True)


def on_mpis_by_tier(*names: str) -> pytest.MarkDecorator:
    """Like on_mpis, but only Debian's are in the default tier."""
    cases = [pytest.param(name, marks=[pytest.mark.ci] if MPIS[name].prefix else []) for name in names]
    return pytest.mark.parametrize("mpi", cases, indirect=True)
