"""Groups that start with what came, groups that grow, and a GPU for each rank."""

import re
import signal

import pytest
from harness import CONNECTING_MPIS, SOURCE, on_mpis_by_tier, wait_until

on_connecting_mpis = on_mpis_by_tier(*CONNECTING_MPIS)


def lines_of(job):
    return sorted(job.succeeds().stdout.splitlines())


def test_a_group_starts_with_what_came_and_a_surplus_job_leaves(cluster, member):
    cluster.server()
    jobs = [member("min 2 last-call 0.2 join 4 until go") for _ in range(2)]
    for job in jobs:
        job.wait_for("join: rank . of 2")
    member("min 2 last-call 0.2 join 4").fails("GROUP_FULL")
    (cluster.folder / "go").touch()
    for job in jobs:
        job.succeeds()


def test_a_full_group_does_not_wait_for_the_last_call(cluster, member):
    cluster.server()
    for job in [member("min 1 last-call 3600 join 2") for _ in range(2)]:
        assert "of 2" in job.succeeds().stdout


@on_connecting_mpis
def test_late_jobs_follow_the_existing_ranks_in_order_of_index(cluster, member):
    cluster.server()
    join = "min 1 growable join 5"
    first = member(f"{join} grow 0 grow 3 grow 1", ranks=2, RDV_INDEX="9")
    first.wait_for("grow: rank")
    batch = [member(f"{join} grow 1", ranks=ranks, RDV_INDEX=str(index)) for index, ranks in [(3, 1), (1, 2), (2, 1)]]
    first.wait_for("grow: rank . of 6")
    assert lines_of(member(join, RDV_INDEX="0")) == ["join: rank 6 of 7"]
    assert lines_of(batch[0]) == ["grow: rank 5 of 7", "join: rank 5 of 6"]
    assert lines_of(batch[1]) == ["grow: rank 2 of 7", "grow: rank 3 of 7", "join: rank 2 of 6", "join: rank 3 of 6"]
    assert lines_of(batch[2]) == ["grow: rank 4 of 7", "join: rank 4 of 6"]
    assert "grow: rank 1 of 7" in lines_of(first)


def test_a_late_job_that_died_is_not_admitted(cluster, member):
    cluster.server()
    join = "min 1 growable join 3"
    first = member(f"{join} until go grow 0")
    first.wait_for("join: rank")
    late = member(join)
    wait_until(lambda: cluster.group("g")["late_jobs"], "the late job")
    late.kill_tree()
    (cluster.folder / "go").touch()
    assert lines_of(first) == ["grow: rank 0 of 1", "join: rank 0 of 1"]


@pytest.mark.needs_hosts
def test_a_late_job_whose_death_is_not_yet_reported_is_not_admitted(cluster, member):
    cluster.server()
    join = "min 1 growable join 3"
    first = member(f"{join} until go grow 0")
    first.wait_for("join: rank")
    host = cluster.host()
    late = member(join, host=host)
    wait_until(lambda: cluster.group("g")["late_jobs"], "the late job")
    [agent] = host.processes("rdv")
    agent.signal(signal.SIGSTOP)
    late.kill_tree()
    calls = cluster.status()["waiting_calls"]
    (cluster.folder / "go").touch()
    cluster.wait_for_status(lambda status: status["waiting_calls"] > calls, "the roll call")
    agent.signal(signal.SIGCONT)
    assert lines_of(first) == ["grow: rank 0 of 1", "join: rank 0 of 1"]


def test_a_group_that_is_not_growable_says_so(cluster, member):
    cluster.server()
    member("join 1 grow 0", ranks=2).fails("INVALID: this group cannot grow")


def test_the_example_starts_on_2_jobs_and_ends_on_6(cluster, mpi):
    program = mpi.compile(SOURCE / "examples/growing.c")
    cluster.server()
    jobs = [mpi.start(cluster.host(), program, "pi") for _ in range(2)]
    jobs[0].wait_for("working with 2 jobs from term 0")
    jobs += [mpi.start(cluster.host(), program, "pi") for _ in range(4)]
    for job in jobs:
        job.succeeds()
    assert re.search("working with 6 jobs.*\npi is 3.14159.*: correct", jobs[0].stdout)


@pytest.mark.needs_hosts
def test_jobs_that_share_a_host_get_different_gpus_however_they_are_shown(cluster, member):
    cluster.server()
    shared = cluster.host()
    jobs = [
        member("join 3 device own", 2, shared, RDV_INDEX="0", CUDA_VISIBLE_DEVICES="GPU-a,GPU-b,GPU-c"),
        member("join 3 device own", 1, shared, RDV_INDEX="1", CUDA_VISIBLE_DEVICES="GPU-a"),
        member("join 3 device own", 2, RDV_INDEX="2", ROCR_VISIBLE_DEVICES="5,3"),
    ]
    devices = dict(re.findall(r"rank (\d) has device (\d)", "".join(job.succeeds().stdout for job in jobs)))
    assert {devices.pop("0"), devices.pop("1")} == {"1", "2"}
    assert devices == {"2": "0", "3": "0", "4": "1"}


@pytest.mark.needs_hosts
def test_too_few_gpus_on_one_host_is_an_error_on_every_rank_unless_they_share(cluster, member):
    cluster.server()
    commands = "join 2 device share device own"
    jobs = [member(commands, ranks, cluster.host(f"gpu{ranks}"), CUDA_VISIBLE_DEVICES="0") for ranks in (1, 2)]
    for job, ranks in zip(jobs, (1, 2), strict=True):
        job.fails('LIMIT: .*too few GPUs on host "gpu2".*share_devices')
        assert job.stdout.count("has device 0") == ranks
