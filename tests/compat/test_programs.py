"""A release's examples and test programs run on today's library and server.

Built with the release's headers, they stand for a program that is not compiled again.
"""

import os
import shutil
import subprocess
import sys

import pytest
from harness import BUILD, GROUP, SOURCE, expect_merged, on_mpis
from harness.compiling import WITH_LIBRARY, build_once
from harness.launch import start_group
from harness.paths import INCLUDE
from releases import on_releases

pytestmark = [pytest.mark.ci, on_releases]


@pytest.fixture(params=["its own headers", "today's headers"])
def include(request, release):
    return INCLUDE if "today" in request.param else release.include


@pytest.fixture
def build(cluster, release, include, mpi):
    cluster.server()
    with_rdv = [f"-I{include}", "-Wl,--no-as-needed", *WITH_LIBRARY, *mpi.link_flags]

    def compile_program(name, *flags):
        if not name.endswith(".f90"):
            return build_once(mpi.compiler, release.program(name), [*flags, *with_rdv], mpi.env)
        if not shutil.which("gfortran"):
            pytest.skip("gfortran is not installed")
        program = cluster.folder / name.removesuffix(".f90")
        compiler = mpi.compiler[0].replace("mpicc", "mpifort")
        command = [compiler, include / "rdv/rdv.f90", release.program(name), *with_rdv, "-o", program]
        subprocess.run(command, cwd=cluster.folder, env={**os.environ, "OMPI_FC": "gfortran"}, check=True)
        return program

    return compile_program


@on_mpis("openmpi4", "mpich5")
def test_jobs_merge(cluster, build, mpi):
    program = build("join.c")
    ranks = [2, 1, 1] if mpi.name == "openmpi4" else [1, 1]
    jobs = [
        mpi.start(cluster.host(), program, GROUP, len(ranks), ranks=count, env={"RDV_INDEX": index})
        for index, count in enumerate(ranks)
    ]
    expect_merged(jobs, ranks)


def test_a_linked_program_runs_under_rdv_run(cluster, build, mpi):
    jobs = start_group(cluster.hosts(2), build("join.c"), "g", 2, ranks=[2, 1], env=mpi.env)
    assert [job.succeeds().stdout for job in jobs] == ["merged 0+3 of 3\n", ""]


def test_bad_arguments_get_their_statuses(cluster, build):
    cluster.head.run(build("client_edges.c", "-pthread")).succeeds()


def test_a_plain_open_mpi_program_connects_through_the_bridge(cluster, build, mpi):
    program = build("bridged_ports.c")
    inviter = mpi.start(cluster.host(), program, "inviter")
    inviter.wait_for("published")
    assert "rank 1 of 2" in mpi.start(cluster.host(), program, "invited").succeeds().stdout
    assert "rank 0 of 2" in inviter.succeeds().stdout


@pytest.mark.needs_hosts
def test_cpp_has_names_fences_groups_pairing_and_growing(cluster, build, mpi):
    program = build("raii.cc", "-std=c++17", "-DOMPI_SKIP_MPICXX", "-lstdc++")
    jobs = [mpi.start(cluster.host(), program, index, env={"CUDA_VISIBLE_DEVICES": "0"}) for index in range(2)]
    jobs[1].succeeds()
    assert "it threw an exception" in jobs[0].succeeds().stdout


def test_fortran_pairs_and_grows(cluster, build, mpi):
    program = build("integer_handles.f90")
    env = {"CUDA_VISIBLE_DEVICES": "0,1"}
    for job in [mpi.start(cluster.host(), program, index, ranks=2, env=env) for index in range(2)]:
        job.succeeds()


@pytest.mark.parametrize("package", ["its own package", "today's package"])
def test_python_merges(cluster, release, mpi, package):
    pytest.importorskip("mpi4py")
    cluster.server()
    folder = (SOURCE / "client-lib" if "today" in package else release.folder) / "python"
    env = {"PYTHONPATH": folder, "PYTHONDONTWRITEBYTECODE": "1", "LD_LIBRARY_PATH": BUILD / "lib"}
    command = [sys.executable, release.program("rolling_start.py"), GROUP, 2]
    jobs = [mpi.start(cluster.host(), *command, env=env) for _ in range(2)]
    assert "".join(job.succeeds().stdout for job in jobs) == "2 ranks found the sum 499999500000\n"


@pytest.mark.parametrize("include", ["today's headers"], indirect=True)
def test_every_program_builds_and_the_first_example_runs(cluster, release, build, mpi):
    sources = [*release.folder.glob("programs/*.c"), release.program("rolling_start.f90")]
    programs = {source.name: build(source.name) for source in sources}
    jobs = [mpi.start(cluster.host(), programs["rolling_start.c"], GROUP, 2) for _ in range(2)]
    output = "".join(job.succeeds().stdout for job in jobs)
    assert output == "2 ranks in 2 jobs found 78498 primes below 1000000: correct\n"
