"""A release's own test programs and examples, built as its users built them, run against today's server."""

import subprocess
import sys

import pytest
from harness import GROUP, expect_merged, on_mpis
from harness.launch import start_group
from versions import AGAINST_RELEASES, TODAY

pytestmark = AGAINST_RELEASES


@pytest.fixture(params=["on today's library", "on their own library"])
def runtime(request, cluster, release):
    """The version whose library, agent and commands the jobs use."""
    cluster.server()
    version = TODAY if "today" in request.param else release
    cluster.env.update(version.env)
    return version


@on_mpis("openmpi4", "mpich5")
def test_jobs_merge(cluster, release, runtime, mpi):
    program = release.compile(mpi, "join.c")
    assert f"=> {runtime.library} " in cluster.head.run("ldd", program).succeeds().stdout
    ranks = [2, 1, 1] if mpi.name == "openmpi4" else [1, 1]
    jobs = [
        mpi.start(cluster.host(), program, GROUP, len(ranks), ranks=count, env={"RDV_INDEX": index})
        for index, count in enumerate(ranks)
    ]
    expect_merged(jobs, ranks)


def test_a_linked_program_runs_under_rdv_run(cluster, release, runtime, mpi):
    jobs = start_group(cluster.hosts(2), release.compile(mpi, "join.c"), "g", 2, ranks=[2, 1], env=mpi.env)
    assert [job.succeeds().stdout for job in jobs] == ["merged 0+3 of 3\n", ""]


def test_bad_arguments_get_their_statuses(cluster, release, runtime, mpi):
    cluster.head.run(release.compile(mpi, "client_edges.c", "-pthread")).succeeds()


def test_a_plain_open_mpi_program_connects_through_the_bridge(cluster, release, runtime, mpi):
    program = release.compile(mpi, "bridged_ports.c")
    inviter = mpi.start(cluster.host(), program, "inviter")
    inviter.wait_for("published")
    assert "rank 1 of 2" in mpi.start(cluster.host(), program, "invited").succeeds().stdout
    assert "rank 0 of 2" in inviter.succeeds().stdout


@pytest.mark.needs_hosts
def test_cpp_has_names_fences_groups_pairing_and_growing(cluster, release, runtime, mpi):
    program = release.compile(mpi, "raii.cc", "-std=c++17", "-DOMPI_SKIP_MPICXX", "-lstdc++")
    jobs = [mpi.start(cluster.host(), program, index, env={"CUDA_VISIBLE_DEVICES": "0"}) for index in range(2)]
    jobs[1].succeeds()
    assert "it threw an exception" in jobs[0].succeeds().stdout


def test_fortran_pairs_and_grows(cluster, release, runtime, mpi):
    program = release.compile_fortran(mpi, "integer_handles.f90", cluster.folder)
    env = {"CUDA_VISIBLE_DEVICES": "0,1"}
    for job in [mpi.start(cluster.host(), program, index, ranks=2, env=env) for index in range(2)]:
        job.succeeds()


@pytest.mark.parametrize("package", ["its own package", "today's package"])
def test_python_merges_on_todays_library(cluster, release, mpi, package):
    pytest.importorskip("mpi4py")
    cluster.server()
    env = (TODAY if "today" in package else release).python_env
    command = [sys.executable, release.program("rolling_start.py"), GROUP, 2]
    jobs = [mpi.start(cluster.host(), *command, env=env) for _ in range(2)]
    assert "".join(job.succeeds().stdout for job in jobs) == "2 ranks found the sum 499999500000\n"


def test_the_sources_compile_against_todays_headers(release, mpi, tmp_path):
    programs = [release.program(name) for name in ("client_script.c", "member_script.c", "raii.cc")]
    flags = ["-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-DOMPI_SKIP_MPICXX", f"-I{TODAY.include}"]
    subprocess.run([*mpi.compiler, *flags, *programs, *(release.source / "examples").glob("*.c")], check=True)
    for name in ("integer_handles.f90", "rolling_start.f90"):
        assert TODAY.compile_fortran(mpi, str(release.program(name)), tmp_path).exists()
