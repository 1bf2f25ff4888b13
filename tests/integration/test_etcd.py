"""Standby servers that share their state in a real etcd cluster."""

import signal
import time

import pytest
from harness import BUILD, SOURCE, on_mpis, wait_until
from harness.etcd import Etcd
from harness.health import NOT_SERVING, SERVING, ask_health

pytestmark = [pytest.mark.ci, pytest.mark.needs_hosts]

# Two of these compete for the same names until the file `enough` appears.
PUBLISHER = """
    for i in $(seq 2000); do
        [ -e enough ] && exit 0
        if rdv publish "name$i" "$0"; then echo "name$i"; fi
    done
"""


@pytest.fixture
def etcd(cluster):
    members = Etcd(cluster)
    yield members
    members.stop()


def start_servers(cluster, etcd, count=3):
    """The first one leads."""
    servers = []
    for _ in range(count):
        servers.append(cluster.server("--state", etcd.state, "--listen", ":7000", "--lease", 12, host=cluster.host()))
        servers[-1].wait_for("serves at" if len(servers) == 1 else "standing by")
    return servers


def lists_all(cluster, servers):
    return all(f"{server.host.address}:7000" in cluster.uri_file.read_text() for server in servers)


def test_the_store_suite_passes_on_etcd(cluster, etcd):
    suite = cluster.head.run(BUILD / "tests/unit/rdv_unit_tests", "[etcd]", env={"RDV_TEST_ETCD": etcd.endpoints})
    assert "All tests passed" in suite.succeeds().stdout


def test_servers_share_one_uri_and_stop_together(cluster, etcd):
    servers = start_servers(cluster, etcd)
    assert len({(server.identity, server.secret) for server in servers}) == 1
    wait_until(lambda: lists_all(cluster, servers), "a URI with every server")
    uri = cluster.uri_file.read_text().strip()
    cluster.rdv("publish", "kept", "value").succeeds()

    assert servers[0].stop() == 0
    assert cluster.rdv("lookup", "--uri", uri, "kept").succeeds().stdout == "value\n"
    cluster.rdv("stop").succeeds()
    for server in servers[1:]:
        server.succeeds()
    assert not cluster.uri_file.exists()
    assert etcd.control("get", "--prefix", "/rdv/").succeeds().stdout == ""


@pytest.mark.parametrize("fault", ["killed", "frozen", "cut off", "etcd leader killed"])
@on_mpis("openmpi4")
def test_a_gathering_and_its_names_survive_a_fault(cluster, etcd, mpi, fault):
    program = mpi.compile(SOURCE / "examples/rolling_start.c")
    servers = start_servers(cluster, etcd)
    wait_until(lambda: lists_all(cluster, servers), "a URI with every server")
    cluster.env["RDV_URI"] = cluster.uri_file.read_text().strip()
    hosts = cluster.hosts(8)
    jobs = [mpi.start(host, program, "ocean", 8) for host in hosts[:5]]
    cluster.wait_for_jobs("ocean", 5)
    publishers = {who: host.start("sh", "-c", PUBLISHER, who) for who, host in zip("ab", hosts[:2], strict=True)}

    def acknowledged():
        return sum(len(publisher.stdout.split()) for publisher in publishers.values())

    wait_until(lambda: acknowledged() >= 5, "the first names")
    leader = servers[0]
    struck = time.monotonic()
    if fault == "killed":
        leader.kill()
    elif fault == "frozen":
        leader.signal(signal.SIGSTOP)
    elif fault == "cut off":
        leader.host.cut_off()
    else:
        etcd.kill(etcd.leader())
    cluster.rdv("publish", "after", "the fault").succeeds()
    print(f"{fault}: the next write was acknowledged after {time.monotonic() - struck:.1f} s")

    before = acknowledged()
    jobs += [mpi.start(host, program, "ocean", 8) for host in hosts[5:7]]
    if fault == "frozen":
        leader.signal(signal.SIGCONT)
    elif fault == "cut off":
        leader.host.reconnect()
    if fault in ("frozen", "cut off"):
        leader.wait_for("no longer serving")
    jobs.append(mpi.start(hosts[7], program, "ocean", 8))
    wait_until(lambda: acknowledged() >= before + 5, "more names")
    (cluster.folder / "enough").touch()
    for process in [*jobs, *publishers.values()]:
        process.succeeds()

    owners = [(name, who) for who, publisher in publishers.items() for name in publisher.stdout.split()]
    assert len(owners) == len(dict(owners)), "a name has two owners"
    names = " ".join(name for name, _ in owners)
    values = cluster.head.run("sh", "-c", f"for name in {names}; do rdv lookup $name; done").succeeds().stdout
    assert values.split() == [who for _, who in owners]


@on_mpis("openmpi4")
def test_without_a_quorum_writes_wait_and_programs_go_on(cluster, etcd, mpi):
    servers = start_servers(cluster, etcd, 2)
    script = 'echo running; until [ -e go ]; do sleep 0.1; done; echo "computed"'
    running = [
        host.start("rdv", "run", "--group", "old", "--jobs", 2, "--", "sh", "-c", script) for host in cluster.hosts(2)
    ]
    program = mpi.compile(SOURCE / "examples/rolling_start.c")
    first = mpi.start(cluster.host(), program, "ocean", 2)
    cluster.wait_for_jobs("ocean", 1)
    for job in running:
        job.wait_for("running")

    etcd.kill(0)
    etcd.kill(1)
    writer = cluster.head.start("rdv", "publish", "patient", "value")
    writer.wait_for("no quorum")
    servers[0].wait_for("no longer serving")
    cluster.rdv("publish", "--timeout", 1, "hasty", "value").fails("timed out.*no quorum")
    second = mpi.start(cluster.host(), program, "ocean", 2)
    (cluster.folder / "go").touch()
    for job in running:
        job.wait_for("computed")
    assert writer.running and first.running

    etcd.restart(0)
    for process in (writer, first, second, *running):
        process.succeeds()
    assert cluster.rdv("lookup", "patient").succeeds().stdout == "value\n"


def test_etcd_with_tls_and_a_user(cluster):
    cluster.head.run(
        *"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test".split(),
        *"-addext subjectAltName=IP:10.77.1.1 -keyout tls.key -out tls.crt".split(),
    ).succeeds()
    etcd = Etcd(
        cluster,
        1,
        *"--cert-file=tls.crt --key-file=tls.key --trusted-ca-file=tls.crt --client-cert-auth".split(),
        client_flags=("--cacert=tls.crt", "--cert=tls.crt", "--key=tls.key"),
    )
    for command in (
        "user add root:secret",
        "user grant-role root root",
        "role add rdv",
        "role grant-permission rdv --prefix readwrite /rdv/",
        "user add rdv:right",
        "user grant-role rdv rdv",
        "auth enable",
    ):
        etcd.control(*command.split()).succeeds()
    flags = ["--state", etcd.state, *"--etcd-cacert tls.crt --etcd-cert tls.crt --etcd-key tls.key".split()]
    flags += ["--etcd-user", "rdv", "--etcd-password-file", "password"]

    (cluster.folder / "password").write_text("wrong\n")
    cluster.head.run("rdv-server", *flags).fails("invalid user ID or password", 1)
    (cluster.folder / "password").write_text("right\r\n")
    server = cluster.server(*flags, "--tls")
    cluster.rdv("publish", "name", "value").succeeds()
    assert server.stop() == 0
    server = cluster.server(*flags)
    assert cluster.rdv("lookup", "name").succeeds().stdout == "value\n"
    assert server.stop() == 0
    etcd.stop()


def test_a_batch_that_a_dead_leader_left_half_done_is_whole_or_absent(cluster, etcd):
    server = cluster.server("--state", etcd.state)
    cluster.rdv("publish", "name", "value").succeeds()
    assert server.stop() == 0
    # A serialized transaction that erases the name's record.
    key = "/rdv/records/0000/name/name"
    batch = f"\x12{chr(len(key) + 4)}\x1a{chr(len(key) + 2)}\x0a{chr(len(key))}{key}"

    for keys, expected in (({"00000000": batch}, "value\n"), ({"00000000": batch, "whole": ""}, "")):
        for name, value in keys.items():
            etcd.control("put", f"/rdv/pending/{name}", value).succeeds()
        server = cluster.server("--state", etcd.state)
        assert cluster.rdv("lookup", "name").stdout == expected
        assert server.stop() == 0
        assert etcd.control("get", "--prefix", "/rdv/pending/").succeeds().stdout == ""


@pytest.mark.parametrize(("version", "complaint"), [("99", "has format 99"), ("1", "has lost its keys")])
def test_a_newer_or_damaged_state_in_etcd_is_refused_untouched(cluster, etcd, version, complaint):
    etcd.control("put", "/rdv/cluster/format", version).succeeds()
    cluster.head.run("rdv-server", "--state", etcd.state).fails(complaint, 1)
    assert etcd.control("get", "--prefix", "/rdv/").succeeds().stdout == f"/rdv/cluster/format\n{version}\n"


def test_only_the_leader_is_healthy(cluster, etcd):
    leader, standby = start_servers(cluster, etcd, 2)
    assert SERVING in ask_health(cluster, leader.host.address + ":7000", "Check").succeeds().stdout
    assert NOT_SERVING in ask_health(cluster, standby.host.address + ":7000", "Check").succeeds().stdout
