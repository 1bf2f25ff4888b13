"""Jobs, agents and cables fail. Nobody is left hanging, and nobody healthy is ended."""

import signal
import subprocess
import time

import pytest
from harness import GROUP, OPEN_MPIS, PROGRAMS, compile_c, expect_merged, on_mpis, start_join, wait_until
from harness.launch import start_group

LEASE = 2
SHORT_CLOCKS = ("--lease", LEASE, "--resume-grace", 1)

pytestmark = pytest.mark.needs_hosts


def member_states(cluster):
    return [member["state"] for member in cluster.group(GROUP).get("members", [])]


def wait_for_states(cluster, *states):
    wait_until(lambda: member_states(cluster) == list(states), f"the members to be {states}")


def start_merged(mpi, hosts):
    jobs = [start_join(mpi, host, len(hosts), "hold") for host in hosts]
    for job in jobs:
        job.wait_for("^merged")
    return jobs


def finish(cluster, jobs):
    (cluster.folder / "go").touch()
    expect_merged(jobs)


@pytest.mark.parametrize("victim", ["rank", "everything on its host"])
def test_a_waiting_job_that_is_killed_is_replaced(cluster, mpi, victim):
    cluster.server("--resume-grace", 1)
    first, doomed, spare, last = cluster.hosts(4)
    jobs = [start_join(mpi, first, 3, env={"RDV_INDEX": 0})]
    start_join(mpi, doomed, 3, env={"RDV_INDEX": 1})
    cluster.wait_for_jobs(GROUP, 2)
    if victim == "rank":
        doomed.processes("join")[0].signal(signal.SIGKILL)
    else:
        doomed.crash()
    cluster.wait_for_jobs(GROUP, 1)
    expect_merged(jobs + [start_join(mpi, host, 3, env={"RDV_INDEX": i}) for i, host in ((1, spare), (2, last))])


@pytest.mark.short_lease
def test_a_roster_holds_no_job_that_was_cut_off_before_the_seal(cluster, mpi):
    cluster.server(*SHORT_CLOCKS)
    lost, *hosts = cluster.hosts(3)
    start_join(mpi, lost, 2)
    cluster.wait_for_jobs(GROUP, 1)
    lost.cut_off()
    lost.crash()
    first = start_join(mpi, hosts[0], 2)
    wait_until(
        lambda: [member["client"]["host"] for member in cluster.group(GROUP).get("members", [])] == [hosts[0].name],
        "the lost job to be dropped",
    )
    expect_merged([first, start_join(mpi, hosts[1], 2)])


@on_mpis(*OPEN_MPIS, "mpich5")
def test_a_death_during_the_merge_ends_the_others_and_is_named(cluster, mpi):
    cluster.server()
    *hosts, doomed = cluster.hosts(4)
    survivors = [start_join(mpi, host, 4, ranks=2) for host in hosts]
    assert start_join(mpi, doomed, 4, "die-in-merge").wait() != 0
    for job in survivors:
        assert job.wait() != 0
    assert doomed.name in cluster.group(GROUP)["failure"]
    # The victim's partner may be ended by its MPI first.
    for job in survivors[:2]:
        job.fails(doomed.name)


@pytest.mark.parametrize(("on_death", "speaker"), [("end", "rdv"), ("notify", "rank 1 got status 9")])
@on_mpis("openmpi4")
def test_a_death_that_mpi_notices_before_the_server_is_named(cluster, mpi, on_death, speaker):
    cluster.server("--resume-grace", 1)
    host, doomed = cluster.hosts(2)
    survivor = start_join(mpi, host, 2, "fail-in-merge", ranks=2, env={"RDV_ON_DEATH": on_death})
    start_join(mpi, doomed, 2)
    survivor.wait_for("merge fails")
    doomed.crash()
    survivor.fails(f"{speaker}: .*{doomed.name}.* was killed")


def test_an_mpi_error_in_the_merge_without_a_death_names_the_job_that_had_it(cluster, mpi):
    cluster.server()
    host, other = cluster.hosts(2)
    unlucky = start_join(mpi, host, 2, "fail-in-merge")
    start_join(mpi, other, 2).fails(f"rdv: .*the job on {host.name} could not merge: MPI_Intercomm_merge failed")
    assert unlucky.wait() != 0


@pytest.mark.parametrize(("ranks", "exchange"), [([1, 2], 2), ([1, 2], 3), ([1, 2], 4), ([1], 2)])
@on_mpis("openmpi4")
def test_a_death_while_the_roots_agree_is_an_error_for_jobs_that_asked_to_be_notified(cluster, mpi, ranks, exchange):
    cluster.server()
    command = [mpi.compile("join.c", "-include", f"{PROGRAMS}/die_at_exchange.h"), GROUP, len(ranks) + 1]
    survivors = [mpi.start(cluster.host(), *command, ranks=n, env={"RDV_ON_DEATH": "notify"}) for n in ranks]
    doomed = cluster.host()
    assert mpi.start(doomed, *command, env={"DIE_AT_EXCHANGE": exchange}).wait() != 0
    for job, count in zip(survivors, ranks, strict=True):
        job.fails(f"rank {count - 1} got status .*{doomed.name}")


def test_a_job_that_died_before_its_peer_asked_for_it_is_named(cluster, mpi):
    cluster.server()
    command = [mpi.compile("join.c", "-include", f"{PROGRAMS}/die_at_exchange.h"), GROUP, 2]
    host, doomed = cluster.hosts(2)
    survivor = mpi.start(host, *command, env={"RDV_ON_DEATH": "notify", "WAIT_AT_EXCHANGE": 2})
    assert mpi.start(doomed, *command, env={"DIE_AT_EXCHANGE": 2}).wait() != 0
    wait_until(lambda: cluster.group(GROUP).get("failure"), "the group to fail")
    (cluster.folder / "go").touch()
    survivor.fails(f"rank 0 got status .*{doomed.name}")


@on_mpis(*OPEN_MPIS)
def test_a_connector_that_dies_while_the_roots_agree_fails_the_accept(cluster, mpi):
    cluster.server()
    program = mpi.compile("pair.c", "-include", f"{PROGRAMS}/die_at_exchange.h")
    acceptor = mpi.start(cluster.host(), program, "accept", "desk", 1, ranks=2)
    assert mpi.start(cluster.host(), program, "connect", "desk", 1, env={"DIE_AT_EXCHANGE": 2}).wait() != 0
    assert acceptor.fails("rdv: could not connect: ", status=1).stderr.count("could not connect") == 1


@on_mpis(*OPEN_MPIS, "mpich5")
@pytest.mark.parametrize("victim", ["rank", "everything on its host"])
def test_a_death_in_a_merged_group_ends_the_survivors_and_is_named(cluster, mpi, victim):
    cluster.server("--resume-grace", 1)
    hosts = cluster.hosts(3)
    first, doomed, last = start_merged(mpi, hosts)
    if victim == "rank":
        hosts[1].processes("join")[0].signal(signal.SIGKILL)
    else:
        hosts[1].crash()
    for job in (first, last):
        job.fails(f"rdv: .*{hosts[1].name}")
    assert doomed.wait() != 0


def test_a_clean_exit_is_no_death(cluster, mpi):
    cluster.server()
    stayer = start_join(mpi, cluster.host(), 2, "disconnect", "linger")
    leaver = start_join(mpi, cluster.host(), 2, "disconnect")
    leaver.succeeds()
    wait_for_states(cluster, "running", "left")
    finish(cluster, [stayer, leaver])


@pytest.mark.short_lease
def test_a_rank_that_is_stopped_for_longer_than_the_lease_is_not_taken_for_dead(cluster, mpi):
    cluster.server(*SHORT_CLOCKS, "--death-after", LEASE)
    hosts = cluster.hosts(2)
    jobs = start_merged(mpi, hosts)
    [rank] = hosts[0].processes("join")
    rank.signal(signal.SIGSTOP)
    time.sleep(2.5 * LEASE)  # The length of the fault.
    assert member_states(cluster) == ["running", "running"]
    rank.signal(signal.SIGCONT)
    finish(cluster, jobs)


def test_a_host_that_is_cut_off_for_less_than_the_lease_keeps_its_place(cluster, mpi):
    cluster.server()
    host = cluster.host()
    first = start_join(mpi, host, 2)
    cluster.wait_for_jobs(GROUP, 1)
    before = cluster.group(GROUP)["members"]
    host.cut_off()
    time.sleep(2)  # The length of the fault.
    host.reconnect()
    assert cluster.group(GROUP)["members"] == before
    expect_merged([first, start_join(mpi, cluster.host(), 2)])


@pytest.mark.short_lease
def test_a_host_that_is_cut_off_for_longer_than_the_lease_joins_again(cluster, mpi):
    cluster.server(*SHORT_CLOCKS)
    host = cluster.host()
    first = start_join(mpi, host, 2)
    cluster.wait_for_jobs(GROUP, 1)
    host.cut_off()
    cluster.wait_for_jobs(GROUP, 0)
    host.reconnect()
    cluster.wait_for_jobs(GROUP, 1)
    expect_merged([first, start_join(mpi, cluster.host(), 2)])


@pytest.mark.short_lease
def test_a_silent_member_is_only_unreachable_and_may_return(cluster, mpi):
    cluster.server(*SHORT_CLOCKS)
    hosts = cluster.hosts(3)
    jobs = start_merged(mpi, hosts)
    hosts[2].cut_off()
    wait_for_states(cluster, "running", "running", "unreachable")
    hosts[2].reconnect()
    wait_for_states(cluster, "running", "running", "running")
    finish(cluster, jobs)


@pytest.mark.short_lease
def test_a_member_that_stays_silent_counts_as_dead_and_hears_so_on_its_return(cluster, mpi):
    cluster.server(*SHORT_CLOCKS, "--death-after", LEASE)
    hosts = cluster.hosts(3)
    *survivors, silent = start_merged(mpi, hosts)
    hosts[2].cut_off()
    for job in survivors:
        job.fails(f"rdv: .*{hosts[2].name}")
    hosts[2].reconnect()
    assert silent.wait() != 0


@pytest.mark.short_lease
def test_a_rank_that_fails_while_a_host_is_cut_off_is_not_blamed_alone(cluster):
    cluster.server(*SHORT_CLOCKS)
    host, silent = cluster.hosts(2)
    first, second = start_group([host, silent], "sh", "-c", "echo started; until [ -e go ]; do sleep 0.1; done; exit 3")
    second.wait_for("started")
    silent.cut_off()
    wait_until(lambda: cluster.group("g")["members"][1]["state"] == "unreachable", "the host to be missed")
    (cluster.folder / "go").touch()
    first.fails(f"while .*{silent.name}.* was out of contact, rank 0 on {host.name} exited with status 3$", 3)
    assert second.wait() == 3


@pytest.mark.parametrize("returns", [False, True], ids=["for good", "for a while"])
@pytest.mark.short_lease
def test_a_merged_program_is_unharmed_when_the_servers_host_is_cut_off(cluster, mpi, returns):
    server = cluster.server(*SHORT_CLOCKS, "--death-after", LEASE, host=cluster.host())
    jobs = start_merged(mpi, cluster.hosts(3))
    server.host.cut_off()
    time.sleep(2.5 * LEASE)  # Longer than it takes to be counted as dead.
    if returns:
        server.host.reconnect()
        wait_for_states(cluster, "running", "running", "running")
    finish(cluster, jobs)


def test_an_agent_that_is_killed_is_replaced_before_and_after_the_merge(cluster, mpi):
    cluster.server()
    host = cluster.host()

    def kill_the_agent():
        [agent] = host.processes("rdv")
        agent.signal(signal.SIGKILL)
        wait_until(lambda: [entry for entry in host.processes("rdv") if entry.pid != agent.pid], "a new agent")

    first = start_join(mpi, host, 2, "hold")
    cluster.wait_for_jobs(GROUP, 1)
    kill_the_agent()
    second = start_join(mpi, cluster.host(), 2, "hold")
    first.wait_for("^merged")
    kill_the_agent()
    finish(cluster, [first, second])
    wait_for_states(cluster, "left", "left")


@pytest.mark.parametrize("seconds", [pytest.param(75, marks=pytest.mark.ci), pytest.param(900, marks=pytest.mark.long)])
@pytest.mark.timeout(1000)
def test_a_long_silent_wait_keeps_its_connection(cluster, seconds):
    cluster.server()
    host = cluster.host()
    waiter = host.start("rdv", "lookup", "--wait", "port")
    cluster.wait_for_calls(1)

    def connections():
        return [line.split()[2:] for line in host.run("ss", "-Htn", "state", "established").stdout.splitlines()]

    before = connections()
    time.sleep(seconds)  # The length of the silence.
    assert connections() == before != []
    cluster.rdv("publish", "port", "at last").succeeds()
    assert waiter.succeeds().stdout == "at last\n"


def test_a_program_can_choose_to_handle_a_death_itself(cluster):
    cluster.server()
    hosts = cluster.hosts(2)
    program = compile_c("plain_client.c")
    survivor, victim = (host.start(program, "member", GROUP, 2, stdin=subprocess.PIPE) for host in hosts)
    victim.wait_for("joined")
    victim.kill()
    survivor.wait_for(f"^group .*{hosts[1].name}")
    survivor.close_stdin()
    assert "GROUP_FAILED" in survivor.succeeds().stdout
