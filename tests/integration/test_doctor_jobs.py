"""rdv doctor --jobs, under a real Slurm."""

import re
import signal

import pytest
from harness import on_mpis, wait_until

pytestmark = pytest.mark.ci


def start_doctor(cluster, *flags, **env):
    return cluster.head.start("rdv", "doctor", "--jobs", 2, "-o", "--exclusive", *flags, env=env)


def drop(host, rule):
    chain = f"chain in {{ type filter hook input priority 0; {rule} drop; }}"
    host.run("nft", "-f", "-", stdin=f"table inet wall {{\n{chain}\n}}\n").succeeds()


@on_mpis("openmpi4", "mpich5")
def test_it_reports_the_transport_of_each_way_in_and_leaves_only_its_report(scheduler, cluster, mpi):
    server = cluster.server()
    env = {"RDV_URI": server.uri, "FI_CXI_AUTH_KEY": "hush", "UCX_LOG_LEVEL": "error"}
    doctor = start_doctor(cluster, "--mpicc", mpi.compiler[0], **env).succeeds(120)
    [file] = cluster.folder.glob("rdv-doctor-*")
    report = file.read_text()
    assert report.endswith(doctor.stdout) and "UCX_LOG_LEVEL=error" in report
    assert server.secret not in report and "hush" not in report
    assert len(re.findall(r"^ok +TCP +from node\d to node\d at 10\.", report, re.MULTILINE)) == 2
    speeds = re.findall(r"through (\S+).*, TCP/IP on eth0: latency ([\d.]+) µs, bandwidth (\d+) MB/s", report)
    assert [speed[0] for speed in speeds] == ["`rdv", "rdv_comm_join"]
    assert all(float(figure) > 0 for speed in speeds for figure in speed[1:])
    scheduler.wait_until_empty()


def test_a_firewall_between_the_hosts_is_named(scheduler, cluster):
    scheduler.close_host("node3")
    drop(scheduler.hosts[1], f"ip saddr {scheduler.hosts[0].address} tcp flags syn")
    doctor = start_doctor(cluster, "--no-mpi")
    assert doctor.wait() == 1
    assert re.search("^FAIL +TCP +from node1 to node2 at .*: no answer; a firewall", doctor.stdout, re.MULTILINE)
    scheduler.wait_until_empty()


def test_a_job_that_cannot_reach_the_server_is_not_awaited_for_ever(scheduler, cluster):
    server = cluster.server()
    scheduler.close_host("node3")
    drop(scheduler.hosts[1], f"tcp sport {server.port}")
    doctor = start_doctor(cluster, "--no-mpi", "--timeout", 5)
    assert doctor.wait() == 1
    assert re.search("^FAIL +server +a job has run for 5s without reaching it", doctor.stdout, re.MULTILINE)
    scheduler.wait_until_empty()


def test_an_interrupted_doctor_withdraws_its_jobs(scheduler, cluster):
    for host in ("node2", "node3"):
        scheduler.close_host(host)
    doctor = start_doctor(cluster, "--no-mpi")
    doctor.wait_for("waiting for slurm job")
    wait_until(lambda: len(scheduler.queue()) == 2, "the jobs")
    doctor.signal(signal.SIGINT)
    doctor.fails("interrupted", 1)
    scheduler.wait_until_empty()
    assert not list(cluster.folder.glob("rdv-doctor-*"))
