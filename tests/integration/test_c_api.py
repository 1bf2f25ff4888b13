"""<rdv/rdv.h>, and what the library does when its agent or another member dies."""

import re
import shutil
import signal

import pytest
from harness import BUILD, CONNECTING_MPIS, MPIS, OPEN_MPIS, SOURCE, on_mpis, on_mpis_by_tier, wait_until

LIBRARY = BUILD / "lib/librdvclient.so"


@pytest.fixture
def script(cluster, mpi):
    program = mpi.compile("client_script.c")

    def start(commands, host=None, **env):
        return (host or cluster.head).start(program, *commands.split(), env=env)

    return start


def state_of(cluster, group):
    return cluster.group(group).get("state")


def test_every_binding_numbers_the_statuses_as_the_protocol_does():
    def statuses(path, pattern):
        return {name: int(number) for name, number in re.findall(pattern, (SOURCE / path).read_text(), re.MULTILINE)}

    codes = (SOURCE / "proto/rdv/v1/rdv.proto").read_text().split("enum Code {")[1].split("}")[0]
    wanted = {name: int(number) for name, number in re.findall(r"(\w+) = ([1-9]\d*);", codes)}
    assert len(wanted) > 10
    assert wanted.items() <= statuses("client-lib/include/rdv/rdv.h", r"RDV_(\w+) = (\d+)").items()
    assert wanted.items() <= statuses("client-lib/include/rdv/rdv.f90", r"RDV_(\w+) = (\d+)").items()
    assert wanted.items() <= statuses("client-lib/python/rdv/_library.py", r"^    (\w+) = (\d+)").items()


@on_mpis("openmpi4", "mpich4")
def test_the_headers_are_strict_c99(mpi):
    assert mpi.compile(SOURCE / "examples/rolling_start.c", "-std=c99", "-pedantic", "-Wshadow").exists()


def test_bad_arguments_are_refused_and_values_at_the_limit_and_threads_work(cluster, mpi):
    cluster.server()
    cluster.head.run(mpi.compile("client_edges.c", "-pthread")).succeeds()


def test_a_name_goes_with_its_client_unless_it_is_persistent(cluster, script):
    cluster.server()
    owner = script("publish a 1 publish a 2 persist b 3 persist b 4 publish c 5 unpublish c lookup c lookup a")
    statuses = re.findall(r"^\w+: (\w+)", owner.succeeds().stdout, re.MULTILINE)
    assert statuses == ["OK", "EXISTS", "OK", "OK", "OK", "OK", "NOT_FOUND", "OK"]
    assert owner.stdout.endswith("lookup: OK 1\n")
    wait_until(lambda: cluster.rdv("lookup", "a").returncode == 1, "the name to go")
    assert cluster.rdv("lookup", "b").succeeds().stdout == "4\n"


@pytest.mark.parametrize(("name", "value"), [("RDV_TIMEOUT", "soon"), ("RDV_INDEX", "1.5"), ("RDV_ON_DEATH", "no")])
def test_a_bad_variable_is_named(script, name, value):
    assert re.match(f'join: INVALID {name} .*"{value}"', script("join g 2 1", **{name: value}).succeeds().stdout)


def test_a_timeout_of_zero_does_not_wait(cluster, script):
    cluster.server()
    assert "take: TIMED_OUT" in script("take a", RDV_TIMEOUT="0").succeeds().stdout


@pytest.mark.parametrize("with_server", [True, False])
def test_a_wait_can_be_interrupted(cluster, script, with_server):
    if with_server:
        cluster.server()
    waiter = script("take a")
    waiter.wait_for("^rdv: ")
    waiter.signal(signal.SIGUSR1)
    assert "take: CANCELLED" in waiter.succeeds().stdout


def test_a_library_without_the_rdv_program_says_so(cluster, script):
    (cluster.folder / "lib").mkdir()
    shutil.copy(LIBRARY, cluster.folder / "lib/librdvclient.so.0")
    lonely = script("lookup a", LD_LIBRARY_PATH="lib", PATH="/nowhere")
    assert "lookup: SYSTEM cannot start the program `rdv`" in lonely.succeeds().stdout


def test_a_killed_agent_is_replaced_and_nothing_is_lost(cluster, script):
    cluster.server()
    waiter = script("publish a 1 join g 2 1 meet first lookup a")
    cluster.wait_for_jobs("g", 1)
    for _ in range(3):
        (agent,) = wait_until(lambda: [e for e in cluster.processes("rdv") if e.parent != waiter.pid], "an agent")
        agent.signal(signal.SIGKILL)
        wait_until(lambda agent=agent: not agent.running, "the agent's end")
    script("join g 2 1 meet second").succeeds()
    assert waiter.succeeds().stdout.endswith("meet: OK [first][second]\nlookup: OK 1\n")


def test_a_forked_child_neither_keeps_nor_uses_its_parents_lease(cluster, script):
    cluster.server()
    parent = script("publish a 1 fork lookup a reopen publish b 2 take end")
    wait_until(lambda: cluster.rdv("lookup", "b").returncode == 0, "the child's own name")
    wait_until(lambda: cluster.rdv("lookup", "a").returncode == 1, "the parent's name to go")
    assert "lookup: INVALID this handle belongs to the parent" in parent.stdout
    cluster.rdv("publish", "end", "now").succeeds()


def test_a_group_seats_its_jobs_by_index_and_exit_status_0_is_no_death(cluster, script):
    cluster.server()
    stayer = script("join g 2 3 meet stayer until go check", RDV_INDEX="7")
    leaver = script("join g 2 2 meet leaver", RDV_INDEX="-1").succeeds()
    assert leaver.stdout == "join: OK job 0 of 2, rank 0 of 5\nmeet: OK [leaver][stayer]\n"
    (cluster.folder / "go").touch()
    assert re.search("job 1 of 2, rank 2 of 5.*check: OK", stayer.succeeds().stdout, re.DOTALL)
    assert state_of(cluster, "g") == "finished"


@pytest.mark.parametrize(
    ("end", "reason"), [("exit 3", "status 3"), ("fail tired", "tired"), ("fork", "client_script")]
)
def test_a_death_ends_the_survivors(cluster, script, end, reason):
    cluster.server()
    survivor = script("join g 2 1 until never")
    script(f"join g 2 1 {end}")
    survivor.fails(f"{reason}.*; ending this job", -signal.SIGTERM)


def test_a_survivor_that_ignores_sigterm_is_killed(cluster, script):
    cluster.server()
    survivor = script("stubborn join g 2 1 until never")
    script("join g 2 1 exit 3")
    survivor.fails("ending this job", -signal.SIGKILL)


def test_a_survivor_can_ask_to_be_notified_instead(cluster, script):
    cluster.server()
    survivor = script("join g 2 1 until go check meet again", RDV_ON_DEATH="notify")
    script("join g 2 1 fail tired")
    survivor.wait_for("^handler: .*tired")
    (cluster.folder / "go").touch()
    assert re.search("check: GROUP_FAILED .*tired.*\nmeet: GROUP_FAILED", survivor.succeeds().stdout)


@on_mpis_by_tier(*CONNECTING_MPIS)
def test_the_death_of_an_mpi_job_ends_the_others_and_is_named(cluster, member):
    cluster.server()
    host = cluster.host()
    survivor, victim = member("join 2 show", ranks=2), member("join 2 until never", host=host)
    victim.wait_for("join: rank")
    victim.kill_tree()
    assert survivor.wait() != 0
    # Some MPIs notice the broken connection first, and abort.
    assert host.name in cluster.wait_for_status(lambda s: s["groups"][0].get("failure"), "it")["groups"][0]["failure"]


@on_mpis_by_tier(*OPEN_MPIS)
def test_every_rank_of_a_notified_mpi_job_hears_of_a_death(cluster, member):
    cluster.server()
    host = cluster.host()
    survivor = member("join 2 await-death until all-heard", ranks=2, RDV_ON_DEATH="notify")
    victim = member("join 2 until never", host=host)
    survivor.wait_for("(join: rank.*\n){2}")
    victim.kill_tree()
    survivor.wait_for(f"(.*heard: .*{host.name}.*\n){{2}}")
    (cluster.folder / "all-heard").touch()
    status = survivor.wait()
    assert status == 0 or "Socket closed" in survivor.stderr  # Open MPI 5 itself aborts, in MPI_Finalize.


@pytest.mark.parametrize(
    ("mpi", "parting"),
    [
        *(("openmpi4", parting) for parting in ("disconnect", "leave", "")),
        *(pytest.param(name, "", marks=pytest.mark.ci) for name in CONNECTING_MPIS[1:]),
    ],
    indirect=["mpi"],
)
def test_an_mpi_job_that_ends_early_harms_nobody(cluster, member, parting):
    cluster.server()
    stayer = member(f"join 2 {parting} poll-until go", ranks=2)
    member(f"join 2 {parting}").succeeds()
    (cluster.folder / "go").touch()
    stayer.succeeds()
    assert state_of(cluster, "g") == "finished"


@on_mpis_by_tier(*OPEN_MPIS)
def test_a_merged_program_computes_disconnects_and_ends_without_its_server(cluster, member):
    server = cluster.server()
    jobs = [member("join 2 until go show disconnect", ranks=ranks) for ranks in (1, 2)]
    for job in jobs:
        job.wait_for("join: rank")
    server.kill()
    (cluster.folder / "go").touch()
    assert sum(job.succeeds().stdout.count("show: rank") for job in jobs) == 3
    cluster.server()  # The agents stay until they have delivered the goodbyes.


@pytest.mark.ci
@on_mpis("mpich5")
def test_an_mpich_5_singleton_is_refused_before_it_waits(member):
    member("join 2", ranks=None).fails("UNSUPPORTED: .*mpiexec -n 1")


@pytest.mark.ci
@pytest.mark.parametrize(("policy", "words"), [("end", "ending this job|GROUP_FAILED"), ("notify", "^GROUP_FAILED: ")])
def test_a_job_that_dies_during_the_merge_releases_the_others(cluster, member, policy, words):
    cluster.server()
    victim = member("join 3", RDV_INDEX="2")
    cluster.wait_for_jobs("g", 1)
    (rank,) = cluster.processes("member_script")
    rank.signal(signal.SIGSTOP)
    survivors = [member("join 3", ranks=1 + index, RDV_INDEX=str(index), RDV_ON_DEATH=policy) for index in range(2)]
    wait_until(lambda: state_of(cluster, "g") == "running", "the seal")
    victim.kill_tree()
    for survivor in survivors:
        survivor.fails(words)


def test_the_ranks_of_one_launch_can_join_as_jobs_of_their_own(cluster, member):
    cluster.server()
    jobs = [member("join-alone 3", ranks=ranks) for ranks in (2, 1)]
    assert sum(job.succeeds().stdout.count("of 3") for job in jobs) == 3


@on_mpis_by_tier(*CONNECTING_MPIS)
def test_the_server_and_client_examples_work(cluster, mpi):
    server, client = (mpi.compile(SOURCE / f"examples/square_{role}.c") for role in ("server", "client"))
    cluster.server()
    clients = [mpi.start(cluster.host(), client, "squares", 10 * ranks, ranks=ranks) for ranks in (1, 2)]
    assert mpi.start(cluster.host(), server, "squares", 2, ranks=2).succeeds().stdout.count("served client") == 2
    assert clients[0].succeeds().stdout == "10 squared is 100\n"
    assert "21 squared is 441" in clients[1].succeeds().stdout


@pytest.mark.ci
def test_an_acceptor_outlasts_a_connector_of_another_mpi(cluster, member):
    other = MPIS["openmpi5"]
    other.require()
    cluster.server()
    acceptor = member("accept")
    other.start(cluster.host(), other.compile("member_script.c"), "connect").fails("MISMATCH: .*the same MPI")
    member("connect").succeeds()
    assert acceptor.succeeds().stdout == "meet: rank 0 of 2\n"
