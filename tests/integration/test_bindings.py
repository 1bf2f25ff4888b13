"""The Python package, the Fortran module and the C++ headers."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from harness import OPEN_MPIS, PROGRAMS, SOURCE, on_mpis, on_mpis_by_tier
from harness.paths import BUILD, INCLUDE

PACKAGE = SOURCE / "client-lib/python"
WITH_PACKAGE = {"PYTHONPATH": PACKAGE, "PYTHONDONTWRITEBYTECODE": "1"}


@pytest.fixture
def python(cluster, mpi):
    """Runs Python code: by itself, or with `ranks` under mpirun."""

    def start(code, ranks=None, host=None, **env):
        command = [sys.executable, "-u", "-c", textwrap.dedent(code)]
        return mpi.start(host or cluster.host(), *command, ranks=ranks, env={**WITH_PACKAGE, **env})

    return start


def test_the_package_installs_offline_and_runs_the_example_with_and_without_mpirun(cluster, mpi):
    pytest.importorskip("mpi4py")
    pytest.importorskip("wheel")
    shutil.copytree(PACKAGE, cluster.folder / "source")
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation", "--target", "site", "./source"]
    cluster.head.run(*pip).succeeds()
    assert (cluster.folder / "site/rdv/py.typed").exists()
    version = cluster.rdv("--version").succeeds().stdout.split()[-1]
    assert (cluster.folder / f"site/rdv-{version}.dist-info").exists()
    cluster.server()
    command = [sys.executable, SOURCE / "examples/rolling_start.py", "g", 3]
    jobs = [mpi.start(cluster.host(), *command, ranks=ranks, env={"PYTHONPATH": "site"}) for ranks in (2, None, 1)]
    assert "".join(job.succeeds().stdout for job in jobs) == "4 ranks found the sum 499999500000\n"
    assert cluster.group("g")["state"] == "finished"


def test_python_has_names_fences_and_groups_without_mpi_beside_another_protobuf(cluster, python):
    pytest.importorskip("google.protobuf")
    code = """
        import os, pickle, sys, pytest
        from google.protobuf import descriptor_pb2
        import rdv

        own = int(os.environ["RDV_INDEX"])
        with rdv.Client() as client:
            client.publish(f"name{own}", b"a\\0b")
            assert client.lookup(f"name{1 - own}", wait=True, take=True) == b"a\\0b"
            assert client.fence("fence", 2, "xy"[own], rank=own) == [b"x", b"y"]
            for status, call in [
                (rdv.Status.NOT_FOUND, lambda: client.unpublish("name0")),
                (rdv.Status.TIMED_OUT, lambda: client.lookup("name0", wait=True, timeout=0)),
                (rdv.Status.INVALID, lambda: client.lookup("name\\0")),
                (rdv.Status.INVALID, lambda: client.fence("fence", 2**32 + 1)),
            ]:
                with pytest.raises(rdv.Error) as caught:
                    call()
                assert pickle.loads(pickle.dumps(caught.value)).status == status
            with client.join("g", 2, ranks=3) as group:
                assert (group.position, group.jobs, group.first_rank, group.total_ranks) == (own, 2, 3 * own, 6)
                assert group.fence("xy"[own]) == [b"x", b"y"]
        with pytest.raises(rdv.Error, match="closed"):
            client.lookup("name0")
        assert "mpi4py" not in sys.modules
    """
    cluster.server()
    for job in [python(code, RDV_INDEX=str(index)) for index in range(2)]:
        job.succeeds()


@on_mpis_by_tier("openmpi5")
def test_open_mpi_is_spared_its_broken_collectives_although_python_loads_it_late(cluster, mpi, python):
    version = subprocess.check_output([mpi.launcher[0], "--version"], text=True).split()[3]
    library = mpi.prefix / "lib/libmpi.so" if mpi.prefix else "libmpi.so.40"
    code = f"""
        import ctypes, rdv

        rdv.Client().close()
        mpi = ctypes.CDLL("{library}", ctypes.RTLD_GLOBAL)
        mpi.MPI_Init(None, None)
        print(ctypes.CDLL(None).getenv(b"OMPI_MCA_coll_han_priority") != 0)
        mpi.MPI_Finalize()
    """
    cluster.server()
    assert python(code, 1).succeeds().stdout == f"{tuple(map(int, version.split('.'))) < (5, 0, 11)}\n"


def test_python_connects_grows_and_picks_devices(cluster, python):
    code = """
        import os, rdv
        from mpi4py import MPI

        own = int(os.environ["RDV_INDEX"])
        assert rdv.device() == MPI.COMM_WORLD.rank
        if own == 0:
            comm = rdv.join("g", 2, min_jobs=1, growable=True)
        inter = (rdv.accept, rdv.connect)[own]("door")
        assert inter.remote_size == 1 + own
        inter.Disconnect()
        if own == 0:
            while not rdv.late_jobs("g", comm):
                pass
            comm = rdv.grow("g", comm)
        else:
            comm = rdv.join("g", 2, min_jobs=1, growable=True)
        assert comm.allgather(own) == [0, 0, 1]
        rdv.check("g")
        rdv.leave("g") if own else MPI.Finalize()
    """
    cluster.server()
    for job in [python(code, 2 - index, RDV_INDEX=str(index), CUDA_VISIBLE_DEVICES="0,1") for index in range(2)]:
        job.succeeds()
    assert cluster.group("g")["state"] == "finished"


@pytest.mark.needs_hosts
def test_python_splits_by_host_knows_its_time_and_shrinks(cluster, python):
    code = """
        import os, rdv

        comm = rdv.join("g", 2)
        own = int(os.environ["RDV_INDEX"])
        assert rdv.split_by_host(comm).allgather(own) == [own] * (1 + own)
        left = rdv.time_left("g")
        assert (round(left.group / 3600), round(left.job / 3600)) == (1, 1 + own)
        rest = rdv.shrink("g", comm, left.job < 4000)
        print(rest.allgather(own) if rest else "left")
    """
    cluster.server()
    first, second = (python(code, 1 + own, RDV_INDEX=str(own), RDV_TIME_LEFT=f"{1 + own}h") for own in range(2))
    assert first.succeeds().stdout == "left\n"
    assert second.succeeds().stdout.count("[1, 1]") == 2


@pytest.mark.parametrize("call", ["rdv.join('g', jobs=2)", "rdv.Client().join('g', 2)"])
def test_ctrl_c_interrupts_a_wait_in_python_and_frees_the_place(cluster, python, call):
    cluster.server()
    code = f"""
        import rdv, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            {call}
        except KeyboardInterrupt:
            print("interrupted")
        rdv.Client().lookup("end", wait=True)
    """
    cluster.env["TMPDIR"] = cluster.folder  # The head has the machine's /tmp, where Open MPI's folder may be root's.
    job = python(code, host=cluster.head)
    cluster.wait_for_jobs("g", 1)
    job.signal(signal.SIGINT)
    job.wait_for("^interrupted")
    cluster.wait_for_jobs("g", 0)
    cluster.rdv("publish", "end", "now").succeeds()
    job.succeeds()


def test_an_uncaught_exception_in_python_is_a_death(cluster, python):
    cluster.server()
    survivor = python("import rdv; rdv.join('g', 2).recv()")
    python("import rdv; rdv.join('g', 2); 1 / 0").fails("ZeroDivisionError")
    survivor.fails("ending this job")


def test_python_says_what_to_do_if_mpi_was_initialized_before_the_import(python):
    python("from mpi4py import MPI; import rdv; rdv.join('g', 2)").fails("put `import rdv` before")


@pytest.mark.ci
def test_the_workers_of_a_dask_cluster_become_mpi_ranks(cluster, mpi):
    pytest.importorskip("distributed")
    cluster.server()
    job = mpi.start(cluster.host(), sys.executable, SOURCE / "examples/dask_allreduce.py", ranks=None, env=WITH_PACKAGE)
    assert job.succeeds().stdout == "3 workers got [5, 5, 5]: correct\n"


def compile_fortran(cluster, mpi, source):
    compiler = Path(mpi.compiler[0].replace("mpicc", "mpifort"))
    if not compiler.exists() or not shutil.which("gfortran"):
        pytest.skip("gfortran is not installed")
    link = [f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-lrdvclient", *mpi.link_flags]
    command = [compiler, "-Wall", "-Werror", INCLUDE / "rdv/rdv.f90", source, *link, "-o", source.stem]
    env = {**os.environ, "OMPI_FC": "gfortran", "MPICH_FC": "gfortran"}
    subprocess.run(command, cwd=cluster.folder, env=env, check=True)
    return cluster.folder / source.stem


on_fortran_mpis = on_mpis_by_tier(*OPEN_MPIS)


@on_fortran_mpis
def test_the_fortran_example_merges_with_mpi_f08(cluster, mpi):
    program = compile_fortran(cluster, mpi, SOURCE / "examples/rolling_start.f90")
    cluster.server()
    jobs = [mpi.start(cluster.host(), program, "g", 3, ranks=ranks) for ranks in (2, 1, 1)]
    assert "".join(job.succeeds().stdout for job in jobs) == "4 ranks found the sum 500000500000\n"
    assert cluster.group("g")["state"] == "finished"


@pytest.mark.ci
@on_mpis("mpich4")
def test_the_fortran_example_runs_on_mpich_under_rdv_run(cluster, mpi):
    program = compile_fortran(cluster, mpi, SOURCE / "examples/rolling_start.f90")
    cluster.server()
    command = ["rdv", "run", "--group", "g", "--jobs", 1, "-n", 3, "--", program, "g", 1]
    assert cluster.host().run(*command, env=mpi.env).succeeds().stdout == "3 ranks found the sum 500000500000\n"


@on_fortran_mpis
def test_the_fortran_module_takes_integer_handles(cluster, mpi):
    program = compile_fortran(cluster, mpi, PROGRAMS / "integer_handles.f90")
    cluster.server()
    env = {"CUDA_VISIBLE_DEVICES": "0,1"}
    for job in [mpi.start(cluster.host(), program, index, ranks=2, env=env) for index in range(2)]:
        job.succeeds()


@pytest.mark.needs_hosts
def test_the_cpp_headers_release_their_handles_and_an_exception_fails_the_group(cluster, mpi):
    program = mpi.compile("raii.cc", "-std=c++17", "-pedantic", "-DOMPI_SKIP_MPICXX", "-lstdc++")
    cluster.server()
    jobs = [mpi.start(cluster.host(), program, index, env={"CUDA_VISIBLE_DEVICES": "0"}) for index in range(2)]
    jobs[1].succeeds()
    assert "it threw an exception" in jobs[0].succeeds().stdout
