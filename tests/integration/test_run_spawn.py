"""MPI_Comm_spawn under `rdv run` and `rdv mpiexec`."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from harness import MPIS, on_mpis, on_mpis_by_tier, wait_until
from harness.launch import start_group, start_hold, start_job, start_step

ci = pytest.mark.ci
long = pytest.mark.long
pytestmark = pytest.mark.needs_hosts

MAIN_MPIS = ("openmpi4", "openmpi5", "mpich5")
on_spawning_mpis = pytest.mark.parametrize(
    "mpi",
    [
        "openmpi4",
        *(pytest.param(name, marks=ci if name in MAIN_MPIS else long) for name in (*MAIN_MPIS[1:], "mvapich", "impi")),
    ],
    indirect=True,
)


@pytest.fixture
def program(cluster, mpi):
    cluster.env.update({**mpi.env, **mpi.connect_env})
    return mpi.compile("run_spawn.c", rdv=False)


@pytest.fixture
def server(cluster):
    return cluster.server("--resume-grace", 0.2)


def parent_and_pool(cluster, *command, slots=2, flags=()):
    """One rank on node1, and on node2 a job that only offers slots."""
    return [
        start_job(host, *command, jobs=2, flags=[*size, *flags])
        for host, size in zip(cluster.hosts(2), (["-n", 1], ["-n", 0, "--slots", slots]), strict=True)
    ]


def children_of(*jobs):
    """By rank: the app's number, the universe, the host, the folder, the argument and the variable MARK."""
    lines = [line.split("|") for job in jobs for line in job.succeeds().stdout.splitlines()]
    return [fields[2:] for fields in sorted(lines) if fields[0] == "child"]


def spawned_steps(cluster, state):
    return [step for step in cluster.group("g").get("steps", []) if step.get("parent") and step["state"] == state]


@on_spawning_mpis
@pytest.mark.usefixtures("server")
def test_a_parent_alone_on_its_host_spawns_onto_another(cluster, program):
    parent, pool = parent_and_pool(cluster, program, "place", 2, "-", "-")
    assert children_of(pool) == [["0", "3", "node2", str(cluster.folder), " two  words=", ""]] * 2
    assert parent.succeeds().stdout == "parent|3\n"


@pytest.mark.usefixtures("server")
def test_children_take_free_slots_and_then_turns(cluster, program):
    jobs = [
        start_job(host, program, "place", 4, "-", "-", jobs=2, flags=["--slots", slots, "--export", "MARK"], env=env)
        for host, slots, env in zip(cluster.hosts(2), (1, 3), ({"MARK": "first"}, {}), strict=True)
    ]
    children = children_of(*jobs)
    assert [child[2] for child in children] == ["node1", "node2", "node2", "node2"]
    assert {(child[1], child[5]) for child in children} == {("4", "first")}


@on_mpis_by_tier(*MAIN_MPIS)
@pytest.mark.usefixtures("server")
def test_each_program_has_its_host_and_folder(cluster, program):
    (cluster.folder / "sub").mkdir()
    shutil.copy(program, cluster.folder / "spawner")
    apps = [1, "node2", "sub", 1, "node1", "/usr", 1, "node2:4", "-"]
    children = children_of(*start_group(cluster.hosts(2), "./spawner", "place", *apps))
    assert [(app, host, folder) for app, _, host, folder, *_ in children] == [
        ("0", "node2", f"{cluster.folder}/sub"),
        ("1", "node1", "/usr"),
        ("2", "node2", str(cluster.folder)),
    ]


@pytest.mark.usefixtures("server")
def test_without_shared_files_children_run_in_their_own_jobs_folder(cluster, program):
    command = (
        f"mkdir /tmp/$(hostname); cd /tmp/$(hostname); cp {program} p; rdv run --group g --jobs 2 -- ./p place 2 - -"
    )
    children = children_of(*(host.start("sh", "-ec", command) for host in cluster.hosts(2)))
    assert [child[3] for child in children] == ["/tmp/node1", "/tmp/node2"]


@pytest.mark.parametrize(
    ("mpi", "child", "host", "cause"),
    [
        ("openmpi4", "./typo", "-", 'cannot start "./typo" on node.: No such file'),
        ("openmpi4", "true", "-", "exited without calling MPI_Init"),
        ("openmpi4", "false", "node2", "on node2 exited with status 1"),
        ("openmpi4", "true", "nowhere", 'no job on host "nowhere" that can take ranks; its hosts are node1, node2'),
        *(pytest.param(name, "./typo", "-", "cannot start", marks=ci) for name in MAIN_MPIS[1:]),
        *(pytest.param(name, "./typo", "-", "cannot start", marks=long) for name in ("mvapich", "impi")),
    ],
    indirect=["mpi"],
)
@pytest.mark.usefixtures("server")
def test_a_child_that_cannot_start_is_an_error_at_every_parent(cluster, program, child, host, cause):
    first, second = start_group(cluster.hosts(2), program, "try", child, host)
    assert first.succeeds().stdout == second.succeeds().stdout == "got an error, and went on\n"
    assert re.search(f"^rdv: rank 0 on node1 could not spawn .*{cause}", first.stderr, re.MULTILINE)


@ci
@on_mpis("openmpi4", "mpich5")
@pytest.mark.usefixtures("server")
def test_a_child_of_the_other_mpi_family_is_an_error(cluster, mpi, program):
    stranger = MPIS["mpich4" if mpi.name == "openmpi4" else "openmpi4"].compile("plain_world.c", rdv=False)
    job = start_job(cluster.host(), program, "try", stranger, "-", env=MPIS["openmpi4"].env).succeeds()
    assert "got an error, and went on" in job.stdout


@pytest.mark.usefixtures("server")
def test_a_failed_child_ends_the_group_and_is_named(cluster, program):
    for job in parent_and_pool(cluster, program, "watch", "crash"):
        job.fails('rank 1 of the spawned "run_spawn.*" on node2 was killed by SIGKILL', 137)


@pytest.mark.usefixtures("server")
def test_a_failed_child_restarts_the_whole_program(cluster, program):
    parent, pool = parent_and_pool(cluster, program, "watch", "crash", flags=["--max-restarts", 1])
    assert parent.succeeds().stdout == "disconnected\n"
    assert parent.stderr.count("starting the program again") == 1
    pool.succeeds()


@pytest.mark.usefixtures("server")
def test_the_group_lasts_as_long_as_its_children(cluster, program):
    parent, pool = parent_and_pool(cluster, program, "watch", "linger", flags=["--label"])
    parent.succeeds()
    assert cluster.group("g")["state"] == "running"
    (cluster.folder / "go").touch()
    assert pool.succeeds().stdout == "[spawn2:1] outlived the parent\n"
    assert cluster.group("g")["state"] == "finished"


@pytest.mark.usefixtures("server")
def test_losing_the_childrens_job_ends_the_parent(cluster, program):
    parent, pool = parent_and_pool(cluster, program, "watch", "pause")
    pool.wait_for("paused")
    pool.kill()
    parent.fails("node2.* before it had finished")


def test_a_family_outlives_a_restart_of_the_server(cluster, program):
    flags = ["--state", cluster.folder / "state"]
    server = cluster.server(*flags)
    parent, pool = parent_and_pool(cluster, program, "loop", 1, 2)
    parent.wait_for("spawned 1")
    server.kill()
    (cluster.folder / "go1").touch()
    cluster.server(*flags)
    (cluster.folder / "go2").touch()
    assert parent.succeeds().stdout == "spawned 1\nspawned 2\n"
    pool.succeeds()


@pytest.mark.usefixtures("server")
def test_a_step_of_a_held_group_spawns(cluster, program):
    jobs = []
    for host in cluster.hosts(2):
        jobs.append(start_hold(host, jobs=2, slots=len(jobs) + 1))
        cluster.wait_for_jobs("g", len(jobs))

    def step(*arguments):
        return start_step(cluster.head, "-n", 1, "-x", "MARK=caller", program, *arguments)

    children = children_of(step("place", 2, "-", "-"))
    assert [(child[1], child[2], child[5]) for child in children] == [("3", "node2", "caller")] * 2
    step("watch", "crash").fails('rank 1 of the spawned "run_spawn.*" on node2 was killed', 137)

    lingering = step("watch", "linger")
    lingering.wait_for("disconnected")
    lingering.signal(signal.SIGTERM)
    lingering.fails("SIGTERM", 143)
    wait_until(lambda: not cluster.processes(program.name[:15]), "the children to end")
    cluster.rdv("release", "g").succeeds()
    assert [job.succeeds().stdout for job in jobs] == ["", ""]


def footprint(cluster, hosts):
    """What the launchers, their helpers and the server hold: things that can be counted, and memory in kB."""
    own = [entry for entry in cluster.processes() if re.search("^rdv|keeper|pmix", entry.name)]
    status = cluster.status()
    counts = {
        "processes": len(own),
        "descriptors": sum(len(os.listdir(f"/proc/{entry.pid}/fd")) for entry in own),
        "files": sum(len(host.run("find", "/tmp", "/dev/shm", "-xdev").stdout.splitlines()) for host in hosts),
        "names": len(status["names"]),
        "calls": status["waiting_calls"],
    }
    memory = sum(
        int(re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{entry.pid}/status").read_text())[0]) for entry in own
    )
    return counts, memory


@pytest.mark.timeout(1500)
@pytest.mark.parametrize(
    ("mpi", "first", "more"),
    [("openmpi4", 1, 3), *(pytest.param(name, 100, 400, marks=long) for name in MAIN_MPIS)],
    indirect=["mpi"],
)
@pytest.mark.usefixtures("server")
def test_spawning_in_a_loop_leaves_nothing_behind(cluster, program, first, more):
    hosts = cluster.hosts(2)
    parent = start_job(hosts[0], program, "loop", first, more, jobs=2)
    pool = start_job(hosts[1], program, "loop", jobs=2, flags=["-n", 0, "--slots", 4])
    measured = []
    for count in (first, more):
        parent.wait_for(f"spawned {count}$", timeout=60 + 3 * count)
        # The parent's step has a keeper, and so has the one that the pool keeps ready.
        wait_until(lambda: not spawned_steps(cluster, "running"), "the last child to end")
        wait_until(lambda: len(cluster.processes("step-keeper")) == 2, "the last child's keeper to end")
        measured.append(footprint(cluster, hosts))
        (cluster.folder / f"go{count}").touch()
    (counts_before, memory_before), (counts_after, memory_after) = measured
    print(f"{first} and {first + more} spawns: {measured}")
    assert all(counts_after[what] <= count for what, count in counts_before.items()), measured
    assert memory_after - memory_before < 2048
    parent.succeeds()
    pool.succeeds()


@on_mpis_by_tier(*MAIN_MPIS)
@pytest.mark.usefixtures("server")
def test_a_tree_of_spawns_that_never_disconnects_ends(cluster, program):
    parent, pool = parent_and_pool(cluster, program, "tree", 2)
    assert parent.succeeds().stdout == "7 worlds\n"
    pool.succeeds()


@pytest.mark.usefixtures("server")
def test_mpi4pys_pool_executor_fills_the_universe(cluster, mpi):
    pytest.importorskip("mpi4py")
    cluster.env.update(mpi.env)
    (cluster.folder / "pool.py").write_text("""if __name__ == "__main__":
    import socket
    from mpi4py.futures import MPIPoolExecutor
    with MPIPoolExecutor() as executor:
        print(sum(executor.map(pow, range(100), [2] * 100)), executor.submit(socket.gethostname).result())
    """)
    parent, pool = parent_and_pool(cluster, "/usr/bin/python3", "pool.py")
    assert parent.succeeds().stdout == "328350 node2\n"
    pool.succeeds()
    assert [step["ranks"] for step in spawned_steps(cluster, "finished")] == [2]


@pytest.mark.usefixtures("server")
def test_slots_are_checked(cluster):
    start_job(cluster.head, "true", flags=["-n", 2, "--slots", 1]).fails("must be at least 2", 2)
    start_job(cluster.head, "true", jobs=2, flags=["-n", 0]).fails("needs --slots", 2)
    for job in [start_job(cluster.head, "true", jobs=2, flags=["-n", 0, "--slots", 1]) for _ in range(2)]:
        job.fails("none of its jobs has a rank", 1)
