"""`rdv run --max-restarts`: the program starts again, and the hosts stay."""

import re
import signal
import time

import pytest
from harness import ALL_MPIS, on_mpis_by_tier, wait_until
from harness.launch import start_group, start_job

pytestmark = pytest.mark.short_lease

SHOW = 'echo "attempt $RDV_RESTART_COUNT rank $RDV_RANK of $RDV_SIZE"'
# The first attempt runs until it is ended.
FIRST_WAITS = f'{SHOW}; [ "$RDV_RESTART_COUNT" != 0 ] || exec sleep 1000'
ONCE = ["--max-restarts", 1]


@pytest.fixture(autouse=True)
def server(cluster):
    return cluster.server("--resume-grace", 0.2, "--lease", 2)


def running_group(hosts, script=FIRST_WAITS, flags=ONCE):
    jobs = start_group(hosts, "sh", "-c", script, flags=flags)
    for job in jobs:
        job.wait_for("attempt 0")
    return jobs


def newcomer(cluster, jobs, script=FIRST_WAITS, flags=ONCE):
    return start_job(cluster.host(), "sh", "-c", script, jobs=jobs, flags=flags, env={"RDV_INDEX": 99})


@on_mpis_by_tier(*ALL_MPIS)
def test_a_crashed_program_starts_again_on_the_same_hosts(cluster, mpi):
    mishap, world = (mpi.compile(name, rdv=False) for name in ("run_mishap.c", "run_world.c"))
    script = f'[ "$RDV_RESTART_COUNT" = 2 ] || exec {mishap} crash; exec {world}'
    hosts = mpi.where_it_can_end(cluster.hosts(2))
    jobs = start_group(hosts, "sh", "-c", script, ranks=[1, 2], flags=["--max-restarts", 2], env=mpi.env)
    places = [sorted(re.findall(r"^(\d) of 3 on", job.succeeds().stdout, re.MULTILINE)) for job in jobs]
    assert places == [["0"], ["1", "2"]]
    assert "restart 2 of at most 2" in jobs[0].stderr


def test_the_last_failure_is_the_groups(cluster):
    script = f'{SHOW}; [ "$RDV_RANK" = 0 ] || exit $((10 + RDV_RESTART_COUNT))'
    for job in start_group(cluster.hosts(2), "sh", "-c", script, flags=ONCE):
        job.fails("rank 1 on .* exited with status 11", 11)
        assert "attempt 2" not in job.stdout


def test_names_go_with_their_attempt(cluster, mpi):
    program = mpi.compile("run_publish_and_fail.c", rdv=False)
    job = start_job(cluster.host(), program, flags=ONCE, env=mpi.env)
    job.fails("aborted with status 3", 3)
    assert job.stdout == "published\n" * 2


def test_a_newcomer_takes_a_lost_jobs_ranks_and_gets_the_staged_files(cluster):
    def start(index):
        (cluster.folder / f"home{index}").mkdir(exist_ok=True)
        command = f'cd home{index} && exec rdv run --group g --jobs 2 --max-restarts 1 --stage data -- sh -c "$0"'
        return cluster.host().start("sh", "-c", command, f"cat data; {FIRST_WAITS}", env={"RDV_INDEX": index})

    (cluster.folder / "home0").mkdir()
    (cluster.folder / "home0/data").write_text("mesh\n")
    lost, survivor = start(0), start(1)
    survivor.wait_for("attempt 0")
    lost.kill()
    survivor.wait_for("keeps its host")
    assert start(2).succeeds().stdout == "mesh\nattempt 1 rank 0 of 2\n"
    assert survivor.succeeds().stdout.endswith("mesh\nattempt 1 rank 1 of 2\n")


def test_all_ranks_get_time_to_save_when_one_job_is_preempted(cluster):
    save = "trap 'rdv fence saving --size 2 >/dev/null && echo saved; exit 0' TERM"
    script = f'{save}; {SHOW}; while [ "$RDV_RESTART_COUNT" = 0 ]; do sleep 1 & wait; done'
    flags = [*ONCE, "--spares", 1]
    survivor, preempted = running_group(cluster.hosts(2), script, flags)
    spare = newcomer(cluster, 2, script, flags)
    preempted.signal(signal.SIGTERM)
    preempted.fails("was ended by SIGTERM", 143)
    assert "saved" in preempted.stdout
    assert survivor.succeeds().stdout == "attempt 0 rank 0 of 2\nsaved\nattempt 1 rank 0 of 2\n"
    assert spare.succeeds().stdout == "attempt 1 rank 1 of 2\n"


def test_a_range_restarts_with_what_is_left(cluster):
    flags = [*ONCE, "--last-call", 600]
    jobs = [start_job(host, "sh", "-c", FIRST_WAITS, jobs="1:2", flags=flags) for host in cluster.hosts(2)]
    for job in jobs:
        job.wait_for("attempt 0")
    jobs[0].kill()
    assert jobs[1].succeeds().stdout.endswith("attempt 1 rank 0 of 1\n")


def test_a_cancellation_never_restarts_and_leaves_time_to_save(cluster):
    script = f"trap 'rdv lookup --wait stored; exit' TERM; {SHOW}; while :; do sleep 1 & wait; done"
    (job,) = running_group([cluster.host()], script)
    cluster.rdv("cancel", "g").succeeds()
    wait_until(lambda: len(cluster.processes("rdv")) == 2, "the rank to begin saving")
    cluster.rdv("publish", "stored", "saved").succeeds()
    job.fails("cancelled", 1)
    assert job.stdout == "attempt 0 rank 0 of 1\nsaved\n"


@pytest.mark.needs_hosts
def test_a_host_that_comes_back_after_its_replacement_ends_its_ranks(cluster):
    flags = [*ONCE, "--death-after", 1]
    hosts = cluster.hosts(3)
    *survivors, cut_off = running_group(hosts, flags=flags)
    hosts[2].cut_off()
    assert newcomer(cluster, 3, flags=flags).succeeds().stdout == "attempt 1 rank 2 of 3\n"
    for job in survivors:
        job.succeeds()
    assert hosts[2].processes("sleep") != []
    hosts[2].reconnect()
    cut_off.fails("was silent")
    assert hosts[2].processes("sleep") == []


def test_the_timeout_bounds_the_wait_for_a_restart(cluster):
    survivor, lost = running_group(cluster.hosts(2), flags=[*ONCE, "--timeout", 5])
    lost.kill()
    survivor.fails("timed out after 5s waiting for the restart", 1)


def test_a_spare_that_cannot_be_needed_is_released(cluster):
    flags = ["--spares", 1]
    (job,) = running_group([cluster.host()], f"{SHOW}; rdv lookup --wait done", flags)
    assert "not needed" in newcomer(cluster, 1, flags=flags).succeeds().stderr
    cluster.rdv("publish", "done", "yes").succeeds()
    job.succeeds()


def test_all_ranks_learn_the_earliest_deadline_and_are_warned_of_it(cluster):
    script = "trap 'echo warned; exit 0' USR1; echo $RDV_DEADLINE; while :; do sleep 1 & wait; done"
    began = time.time()
    jobs = [
        start_job(cluster.host(), "sh", "-c", script, jobs=2, flags=["--warn", "USR1@3594", "--time-left", left])
        for left in ("1h", "2h")
    ]
    first, second = (job.fails("the work is not done", 1).stdout.split() for job in jobs)
    assert first == second
    assert began + 3599 <= int(first[0]) <= time.time() + 3600
    assert first[1] == "warned"


def test_a_waiter_with_too_little_time_gives_up_its_place(cluster):
    start_job(cluster.host(), "true", jobs=2, flags=["--need", "1m", "--time-left", 60.5]).fails("left", 1)
    cluster.wait_for_jobs("g", 0)
