"""MPI Sessions and MPI_APPNUM under `rdv run` and `rdv mpiexec`, and which PMIx library serves the ranks."""

import shutil

import pytest
from harness import ALL_MPIS, on_mpis, on_mpis_by_tier
from harness.launch import start_group, start_hold, start_job, start_step

WITH_GROUPS = ("openmpi5", "mpich5")


@pytest.fixture(autouse=True)
def server(cluster):
    return cluster.server()


def lines_of(jobs):
    return sorted("".join(job.succeeds().stdout for job in jobs).splitlines())


@on_mpis_by_tier("mpich4", "mvapich", "mpich5")
def test_a_session_has_the_world(cluster, mpi):
    jobs = start_group([cluster.host()] * 2, mpi.compile("run_session.c", rdv=False), "world", env=mpi.env)
    assert lines_of(jobs) == ["2 ranks"] * 2


@on_mpis(*WITH_GROUPS)
def test_communicators_are_made_from_groups_across_hosts(cluster, mpi):
    # The two halves' leaders share a host, so their own group needs no other launcher.
    program = mpi.compile("run_session.c", rdv=False)
    jobs = start_group(cluster.hosts(2), program, "halves", ranks=[3, 2], env={**mpi.env, **mpi.connect_env})
    ends = ["the other half ends at 3"] * 3 + ["the other half ends at 4"] * 2
    assert lines_of(jobs) == ["2 ranks"] * 4 + ["3 ranks"] * 6 + ends


@on_mpis_by_tier("openmpi5")
def test_a_communicator_needs_nobody_but_its_members(cluster, mpi):
    jobs = start_group(cluster.hosts(3), mpi.compile("run_session.c", rdv=False), "ends", env=mpi.env)
    assert [job.succeeds().stdout for job in jobs] == ["2 ranks\n", "", "2 ranks\n"]


@on_mpis_by_tier(*WITH_GROUPS)
def test_a_step_of_a_held_group_has_one_session_after_another(cluster, mpi):
    program = mpi.compile("run_session.c", rdv=False)
    members = [start_hold(host, jobs=2) for host in cluster.hosts(2)]
    assert lines_of([start_step(cluster.head, program, "twice", env=mpi.env)]) == ["2 ranks"] * 4
    cluster.rdv("release", "g").succeeds()
    lines_of(members)


@on_mpis_by_tier(*WITH_GROUPS)
def test_nobody_waits_for_a_member_that_has_exited(cluster, mpi):
    script = f"[ $RDV_RANK = 1 ] || exec {mpi.compile('run_session.c', rdv=False)} world"
    first, second = start_group(cluster.hosts(2), "sh", "-c", script, env=mpi.env)
    first.fails("in vain", 1)
    second.wait()


@on_mpis_by_tier("openmpi5")
def test_the_library_that_python_loads_behind_a_script_serves_it(cluster, mpi):
    # Neither the command line nor the interpreter shows an MPI.
    library = mpi.compile("run_session.c", "-shared", "-fPIC", rdv=False)
    (cluster.folder / "model.py").write_text(
        f"import ctypes\nmain = ctypes.CDLL({str(library)!r}, ctypes.RTLD_GLOBAL).main\n"
        "main(2, (ctypes.c_char_p * 2)(b'model', b'world'))\n"
    )
    jobs = start_group(cluster.hosts(2), "sh", "-c", "/usr/bin/python3 model.py; true", env=mpi.env)
    assert lines_of(jobs) == ["2 ranks"] * 2


@on_mpis_by_tier("openmpi5")
@pytest.mark.parametrize("source", ["run_app.c", "run_session.c"])
def test_a_library_that_only_the_ranks_can_see_is_replaced_by_rdvs_own(cluster, mpi, source):
    if not mpi.prefix:
        pytest.skip("this Open MPI has the same libpmix as rdv")
    (cluster.folder / "inside").mkdir()
    container = f"mount -t tmpfs none inside && cp {mpi.prefix}/lib/libpmix.so.2 inside"
    libraries = f"LD_PRELOAD=$PWD/inside/libpmix.so.2 LD_LIBRARY_PATH={mpi.prefix}/lib"
    script = f"{container} && {libraries} exec {mpi.compile(source, rdv=False)} world"
    jobs = start_group(cluster.hosts(2), "unshare", "--mount", "sh", "-c", script, env=mpi.env)
    if source == "run_app.c":
        assert lines_of(jobs) == ["world 0 1 0", "world 1 1 0"]
    else:
        assert all(job.wait() != 0 for job in jobs)
        assert any('inside/libpmix.so.2" is in a container' in job.stderr for job in jobs)


@on_mpis_by_tier(*ALL_MPIS)
def test_distinct_programs_are_numbered_in_rank_order(cluster, mpi):
    for name in ("ocean", "ice"):
        shutil.copy(mpi.compile("run_app.c", rdv=False), cluster.folder / name)
    commands = [["./ocean", "a"], ["env", "X=1", "./ice", "b"], [cluster.folder / "ocean", "c"]]
    hosts = mpi.where_it_can_end(cluster.hosts(3))
    jobs = [
        start_job(host, *command, jobs=3, flags=["-n", 1 + index % 2], env={**mpi.env, "RDV_INDEX": index})
        for index, (host, command) in enumerate(zip(hosts, commands, strict=True))
    ]
    assert lines_of(jobs) == ["a 0 6 0", "b 1 6 1", "b 2 6 1", "c 3 6 0"]
