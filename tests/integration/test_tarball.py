"""The tarball of scripts/tarball, as an ordinary user on other systems and with other MPIs."""

import re
import shutil
from dataclasses import dataclass, field

import pytest
from harness import wait_until
from harness.guests import PREFIX, Guest, require_tool
from harness.paths import MPI_DIR, PROGRAMS

pytestmark = [pytest.mark.long, pytest.mark.timeout(400)]

OPEN_MPI = {"OMPI_MCA_mpi_yield_when_idle": "1", "OMPI_MCA_plm_rsh_agent": "false", "OMPI_CC": "gcc"}


@dataclass
class System:
    """A Debian root, and an MPI that is its own, as /usr/bin/mpicc.SUFFIX, or conda-forge's, in a folder."""

    root: str
    suffix: str = ""
    folder: str = ""
    env: dict = field(default_factory=dict)
    connects: bool = True

    def program(self, name):
        return f"{MPI_DIR / self.folder}/bin/{name}" if self.folder else f"/usr/bin/{name}.{self.suffix}"


SYSTEMS = {
    "debian11-openmpi": System("bullseye", "openmpi", env=OPEN_MPI),
    "debian11-mpich": System("bullseye", "mpich"),
    "debian13-openmpi": System("trixie", "openmpi", env={"OMPI_MCA_mpi_yield_when_idle": "1"}),
    "debian13-mpich": System("trixie", "mpich", connects=False),
    "openmpi4.0": System("bullseye", folder="openmpi40", env=OPEN_MPI),
    "openmpi4.1.6": System("bullseye", folder="openmpi416", env=OPEN_MPI),
    "mpich4.3": System("bullseye", folder="mpich43", env={"MPICH_CC": "gcc", "MPIR_CVAR_CH4_NETMOD": "ofi"}),
}


@pytest.fixture
def system(request):
    return SYSTEMS[request.param]


@pytest.fixture
def guests(cluster, system, tarball):
    if system.folder:
        require_tool(system.folder)
    tool = MPI_DIR / system.folder if system.folder else None
    made = [Guest(cluster, system.root, tarball, system.env, tool) for _ in range(3)]
    server = made[0].start("rdv-server", "--report-uri", "uri")
    yield made[1:]
    server.stop()


@pytest.mark.parametrize("system", SYSTEMS, indirect=True)
def test_an_unchanged_program_is_one_world(cluster, system, guests):
    for name in ("run_world.c", "checks.h", "expect.h"):
        shutil.copy(PROGRAMS / name, cluster.folder)
    guests[0].start(system.program("mpicc"), "run_world.c", "-o", "world").succeeds()
    jobs = [guest.start("rdv", "run", "--group", "g", "--jobs", 2, "-n", 2, "--", "./world") for guest in guests]
    for job, guest in zip(jobs, guests, strict=True):
        wait_until(lambda job=job: job.stdout.count("\n") == 2 or not job.running, "output")
        assert len(re.findall(f"^\\d of 4 on {guest.host.name} with 2$", job.stdout, re.MULTILINE)) == 2
    for job in jobs:
        assert not re.search("(?i)pmix", job.succeeds().stderr)


@pytest.mark.parametrize("system", SYSTEMS, indirect=True)
def test_the_library_merges_jobs_or_says_that_the_mpi_cannot(system, guests):
    flags = [f"-I{PREFIX}/include", f"-L{PREFIX}/lib", "-lrdvclient", "-o", "app"]
    guests[0].start(system.program("mpicc"), f"{PREFIX}/share/doc/rdv/examples/rolling_start.c", *flags).succeeds()
    launch = [system.program("mpiexec"), "-n", 2, "./app", "ocean", 2]
    jobs = [guest.start(*launch, LD_LIBRARY_PATH=f"{PREFIX}/lib") for guest in guests]
    if system.connects:
        assert "4 ranks in 2 jobs found 78498 primes" in "".join(job.succeeds().stdout for job in jobs)
    else:
        for job in jobs:
            job.fails("cannot connect to other jobs")


def test_nothing_of_what_it_carries_reaches_a_rank(cluster, tarball, mpi):
    cluster.server()
    script = f"env; {mpi.compile('plain_world.c', rdv=False)}; LD_TRACE_LOADED_OBJECTS=1 {mpi.launcher[0]}"
    job = cluster.head.run(tarball / "bin/rdv", "run", "--group", "g", "--jobs", 1, "--", "sh", "-c", script)
    assert "1 ranks" in job.succeeds().stdout and "libc.so" in job.stdout
    assert "bundled" not in job.output and "nonexistent" not in job.output


def test_it_has_its_libraries_licences_and_no_trace_of_where_it_was_built(tarball):
    licences = {path.name for path in (tarball / "share/doc/rdv/licences").iterdir()}
    assert {"libgrpc", "libpmix", "libhwloc", "libstdcxx", "openssl"} <= licences
    traces = [path for path in tarball.rglob("*") if path.is_file() and bytes(MPI_DIR) in path.read_bytes()]
    assert not traces


def test_its_modulefile_finds_it(cluster, tarball):
    if not shutil.which("modulecmd"):
        pytest.skip("Environment Modules is not installed; scripts/test does that for this tier")
    script = 'eval "$(modulecmd sh load rdv)" && command -v rdv && pkg-config --exists rdvclient'
    done = cluster.head.run("sh", "-c", script, env={"MODULEPATH": tarball / "share/rdv/modulefiles"}).succeeds()
    assert done.stdout == f"{tarball}/bin/rdv\n"
