"""rdv submit under a real HTCondor, which one ordinary user runs on test hosts with Debian 13."""

import shutil

import pytest
from harness import PROGRAMS, wait_until
from harness.guests import PREFIX, USER, Guest
from harness.process import kill_all
from harness.schedulers import job_output

pytestmark = [pytest.mark.long, pytest.mark.timeout(400)]

CONFIG = """\
RELEASE_DIR = /usr
LIBEXEC = /usr/libexec/condor
LOCAL_DIR = /tmp/condor
LOG = /work/.condor/$(HOSTNAME)
RUN = $(LOCAL_DIR)
LOCK = $(LOCAL_DIR)
SPOOL = $(LOCAL_DIR)/spool
EXECUTE = $(LOCAL_DIR)/execute
CONDOR_HOST = node4
UID_DOMAIN = test
FILESYSTEM_DOMAIN = test
TRUST_UID_DOMAIN = true
ENABLE_IPV6 = false
SEC_DEFAULT_AUTHENTICATION_METHODS = CLAIMTOBE
SEC_DEFAULT_AUTHENTICATION = REQUIRED
ALLOW_READ = *
ALLOW_WRITE = *
ALLOW_DAEMON = *
ALLOW_NEGOTIATOR = *
ALLOW_ADMINISTRATOR = *
NUM_CPUS = 2
RUNBENCHMARKS = false
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
SCHEDD_MIN_INTERVAL = 1
UPDATE_INTERVAL = 2
PERIODIC_EXPR_INTERVAL = 2
MAIL = /bin/true
"""


class Pool:
    """node1 to node3 can each run one job of two CPUs, once opened. node4 is the manager, and submits."""

    def __init__(self, cluster, tarball):
        env = {"CONDOR_CONFIG": "/work/.condor/config", "OMPI_MCA_mpi_yield_when_idle": "1"}
        *self.workers, self.manager = (Guest(cluster, "htcondor", tarball, env) for _ in range(4))
        state = cluster.folder / ".condor"
        state.mkdir()
        shutil.chown(state, USER, USER)
        (state / "config").write_text(CONFIG)
        self.start_daemons(self.manager, "COLLECTOR NEGOTIATOR SCHEDD")
        wait_until(lambda: self.manager.start("condor_q").wait() == 0, "HTCondor")

    def start_daemons(self, guest, daemons):
        guest.start("mkdir", "-p", "/tmp/condor/spool", "/tmp/condor/execute", f".condor/{guest.host.name}").succeeds()
        guest.start("/usr/sbin/condor_master", "-f", _CONDOR_DAEMON_LIST=f"MASTER {daemons}")

    def open_hosts(self, *numbers):
        for number in numbers:
            self.start_daemons(self.workers[number - 1], "STARTD")

    def ask(self, *command):
        return self.manager.start(*command).succeeds().take_stdout()

    def submit(self, *words, **env):
        return self.manager.start("rdv", "submit", "--group", "g", "-n", 2, *words, **env)

    def wait_until_empty(self):
        wait_until(lambda: not self.ask("condor_q", "-af", "ClusterId"), "an empty queue")


@pytest.fixture
def pool(cluster, tarball):
    yield Pool(cluster, tarball)
    cluster.rdv("stop", "--force", "--timeout", 1)
    kill_all([entry for entry in cluster.processes() if entry.name.startswith("condor_")])


def members(cluster, count):
    def jobs():
        present = [each for each in cluster.group("g").get("members", []) if each["state"] in ("waiting", "running")]
        return [each["job"] for each in present] if len(present) == count else None

    wait_until(cluster.uri_file.exists, "the server")
    return wait_until(jobs, f"{count} members", 120)


def test_a_removed_waiter_is_replaced_and_all_become_one_world(cluster, pool):
    shutil.copy(PROGRAMS / "plain_world.c", cluster.folder)
    pool.ask("mpicc.openmpi", "plain_world.c", "-o", "world")
    pool.open_hosts(1, 2)
    script = 'echo "$OMP_NUM_THREADS thread, $1"; exec ./world'
    submit = pool.submit("--jobs", 3, "--wait", "--", "sh", "-c", script, "sh", "it's $(Cluster)")
    first = members(cluster, 2)
    assert {(job["scheduler_job"], job["index"]) for job in first} == {
        ("1.0", 1),
        ("1.1", 2),
    }
    pool.ask("condor_rm", "1.0")
    wait_until(lambda: pool.ask("condor_q", "2", "-af", "ProcId") == "0\n", "a replacement")
    pool.open_hosts(3)
    submit.succeeds(timeout=150)
    assert [job["job"]["scheduler_job"] for job in cluster.group("g")["members"]] == ["1.1", "1.2", "2.0"]
    assert job_output(cluster).count("6 ranks\n") == job_output(cluster).count("1 thread, it's $(Cluster)\n") == 6
    assert "GPU" not in job_output(cluster)
    pool.wait_until_empty()


def test_a_removed_member_is_replaced_and_cancelling_empties_the_queue(cluster, pool):
    pool.open_hosts(1, 2)
    script = 'touch up.$RDV_RESTART_COUNT.$RDV_RANK; echo "$RDV_DEADLINE" >deadline; exec sleep 300'
    options = ["--jobs", 2, "--max-restarts", 1, "-o", "allowed_execute_duration=3600"]
    # Without --wait the jobs submit the replacement, and must be told where.
    pool.submit(*options, "--", "sh", "-c", script, _CONDOR_SCHEDD_HOST="user@node4").succeeds()
    wait_until(lambda: len(list(cluster.folder.glob("up.0.*"))) == 4, "the first start", 120)
    deadline = cluster.folder / "deadline"
    assert 3400 < int(deadline.read_text()) - deadline.stat().st_mtime <= 3600
    pool.ask("condor_rm", members(cluster, 2)[0]["scheduler_job"])
    wait_until(lambda: len(list(cluster.folder.glob("up.1.*"))) == 4, "the second start")
    pool.ask("rdv", "cancel", "g")
    pool.wait_until_empty()


def test_a_host_without_rdv_is_avoided_and_why_has_the_reason_for_a_removal(cluster, pool):
    pool.open_hosts(1)
    script = "touch up.$RDV_RESTART_COUNT.$RDV_RANK; exec sleep 300"
    pool.submit(
        "--jobs", 1, "--spares", 1, "--max-restarts", 1, "--max-replacements", 9, "--", "sh", "-c", script
    ).succeeds()
    (member,) = members(cluster, 1)
    sick = pool.workers[2]
    sick.host.run("mount", "-t", "tmpfs", "tmpfs", f"{sick.root}{PREFIX}/bin").succeeds()
    pool.open_hosts(3)
    wait_until(lambda: cluster.status()["submissions"][0]["avoided_hosts"] == ["node3"], "the host to be named", 150)
    wait_until(lambda: "node3" in pool.ask("condor_q", "-af:r", "Requirements"), "a job that avoids it", 150)
    pool.open_hosts(2)
    wait_until(lambda: cluster.group("g")["late_jobs"], "the spare", 120)
    pool.ask("condor_rm", "-reason", "for a test", member["scheduler_job"])
    wait_until(lambda: len(list(cluster.folder.glob("up.1.*"))) == 2, "the second start")
    wait_until(lambda: "for a test" in pool.ask("rdv", "why", "g"), "the reason")
    pool.ask("rdv", "cancel", "g")
    pool.wait_until_empty()


def test_cancelling_also_removes_a_job_that_a_policy_has_put_on_hold(pool):
    pool.submit("--jobs", 2, "-o", "periodic_hold=ProcId==1", "--", "true").succeeds()
    wait_until(lambda: pool.ask("condor_q", "1.1", "-af", "HoldReasonCode") == "3\n", "the hold")
    pool.ask("rdv", "cancel", "g")
    pool.wait_until_empty()
