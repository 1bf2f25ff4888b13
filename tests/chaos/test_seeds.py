"""Runs under faults that a seed chooses. RDV_TEST_SEEDS gives other seeds than CI's, as "17" or "100-199"."""

from dataclasses import replace

import pytest
from plan import Way, plan_of_faults, plan_of_restart, seeds
from trial import Trial
from verdict import judge

pytestmark = [pytest.mark.ci, pytest.mark.needs_hosts, pytest.mark.timeout(400)]


@pytest.fixture
def carry_out(cluster, record_property):
    def run(plan):
        print(plan)
        trial = Trial(cluster, plan)
        try:
            judge(trial)
        finally:
            print(*trial.log, "The journal:", *trial.journal(), sep="\n")
            record_property("way", plan.way)
            record_property("faults that struck", len(trial.struck))
            if plan.max_restarts:
                record_property("the server was killed in the restart", trial.killed_in_restart)
            succeeded = {job.index: job.process.returncode == 0 for job in trial.jobs}
            record_property("jobs", "all succeeded" if all(succeeded.values()) else "some failed")

    return run


@pytest.mark.parametrize("seed", seeds("0-6"))
@pytest.mark.short_lease
def test_faults(carry_out, seed):
    carry_out(plan_of_faults(seed))


@pytest.mark.parametrize("seed", seeds("0-1"))
@pytest.mark.short_lease
def test_restarts(carry_out, seed):
    carry_out(plan_of_restart(seed))


def test_the_plans_cover_every_fault_at_every_way_in():
    plans = [plan_of_faults(seed) for seed in range(1000)]
    assert plans == [plan_of_faults(seed) for seed in range(1000)]
    for way in Way:
        faults = {(fault.action, fault.target) for plan in plans if plan.way is way for fault in plan.faults}
        assert len(faults) == 5 + 5 + 4 + 2 * (way is Way.HOLD), way


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("sleep 1000", "hang"),
        ("true", "false exit 0"),
        ("false", "needless failure"),
        ('printf 1234 >>/tmp/case/data; exec "$@"', "wrong result"),
        ('touch /dev/shm/litter; exec "$@"', "left behind"),
        ('RDV_RANK=0 exec "$@"', "two holders"),
        ('RDV_RESTART_COUNT=$RDV_INDEX exec "$@"', "two attempts at once"),
        ('RDV_RESTART_COUNT=1 exec "$@"', "counted twice"),
    ],
)
@pytest.mark.short_lease
def test_a_broken_run_is_noticed(cluster, script, complaint):
    plan = replace(plan_of_faults(1), mpi="openmpi4", ranks=(1, 1), starts=(0, 0), faults=())
    plan = replace(plan, max_restarts=int(script.startswith("RDV_")))
    trial = Trial(cluster, plan, ("sh", "-c", script, "sh"))
    with pytest.raises(AssertionError, match=f"^{complaint}"):
        judge(trial, *[1] * (complaint == "hang"))
    for job in trial.jobs:
        job.process.stop()
