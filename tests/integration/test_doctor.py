"""rdv doctor, and the warning about misspelt variables."""

import re
import signal

import pytest
from harness import on_mpis, wait_until
from harness.paths import BUILD, SOURCE


def finding(process, mark, topic):
    """The texts of the report's lines with this mark and topic."""
    return "\n".join(re.findall(rf"^{mark} +{topic}  +(.*)$", process.stdout, re.M))


def examine(cluster, *flags, status, **options):
    doctor = cluster.rdv("doctor", *flags, **options)
    assert doctor.wait() == status
    return doctor


def script(cluster, name, body):
    path = cluster.folder / name
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def scratch(cluster):
    folder = cluster.folder / "t"
    folder.mkdir()
    cluster.env["TMPDIR"] = folder
    return folder


def test_both_ways_in_work_from_a_moved_installation_inside_an_array_job(cluster, mpi, scratch):
    cluster.head.run("cmake", "--install", BUILD, "--prefix", "installed").succeeds()
    prefix = (cluster.folder / "installed").rename(cluster.folder / "moved here")
    server = cluster.server()
    job = {"SLURM_JOB_ID": 7, "SLURM_ARRAY_JOB_ID": 5, "SLURM_ARRAY_TASK_ID": 2}
    doctor = cluster.head.run(prefix / "bin/rdv", "doctor", "--mpicc", mpi.compiler[0], env={**mpi.env, **job})
    doctor.succeeds()
    assert "Open MPI" in finding(doctor, "ok", "MPI")
    assert "both work" in finding(doctor, "ok", "way in")
    assert "index 2" in finding(doctor, "ok", "scheduler")
    assert server.addresses[0] in finding(doctor, "ok", "address") and finding(doctor, "ok", "secret")
    assert server.secret not in doctor.output
    assert cluster.status()["revision"] == 0, "the trial has a server of its own"
    assert not list(scratch.glob("rdv-*"))


@on_mpis("mpich4")
def test_an_mpi_that_cannot_connect_is_sent_to_rdv_run(cluster, mpi):
    cluster.server()
    doctor = examine(cluster, "--mpicc", mpi.compiler[0], status=0, env=mpi.env)
    assert "did not merge" in finding(doctor, "warn", "library") and "cannot connect" in doctor.stdout
    assert finding(doctor, "ok", "way in") == "start the jobs with `rdv run`"


@pytest.mark.ci
@on_mpis("openmpi5", "mpich5", "mvapich")
def test_what_the_library_needs_is_said(cluster, mpi):
    cluster.server()
    doctor = examine(cluster, "--mpicc", mpi.compiler[0], status=0, env=mpi.env)
    assert "both work" in finding(doctor, "ok", "way in")
    assert ("MPIR_CVAR_CH4_NETMOD=ofi" in finding(doctor, "warn", "library")) == bool(mpi.connect_env)


@pytest.mark.needs_hosts
def test_open_mpi_is_told_to_use_loopback_where_there_is_nothing_else(cluster, mpi):
    offline = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    env = {**mpi.env, "RDV_AUTOSTART": 1, "OMPI_MCA_btl_tcp_if_include": None}
    doctor = cluster.head.run(*offline, "rdv", "doctor", "--mpicc", mpi.compiler[0], env=env).succeeds()
    for way in ("library", "rdv run"):
        assert "OMPI_MCA_btl_tcp_if_include=lo" in finding(doctor, "warn", way)


def test_a_missing_or_broken_compiler_is_a_problem(cluster):
    cluster.server()
    assert "--mpicc" in finding(examine(cluster, "--mpicc", "absent", status=1), "FAIL", "MPI")
    broken = examine(cluster, "--mpicc", script(cluster, "mpicc", "echo no licence; exit 1"), status=1)
    assert "cannot build" in finding(broken, "FAIL", "MPI") and "| no licence" in broken.stdout


def test_a_trial_that_hangs_ends_at_the_timeout_or_on_a_signal_and_leaves_nothing(cluster, scratch):
    hanging = script(cluster, "mpicc", "sleep 600 & wait")
    assert "no end after 0.2s" in examine(cluster, "--mpicc", hanging, "--timeout", 0.2, status=1).stdout
    wait_until(lambda: not cluster.processes("sleep"), "the compiler's child to end")
    doctor = cluster.head.start("rdv", "doctor", "--mpicc", hanging)
    wait_until(lambda: cluster.processes("sleep"), "the compiler to start")
    doctor.signal(signal.SIGINT)
    doctor.fails("interrupted")
    assert not list(scratch.iterdir())


def test_each_fault_of_the_uri_is_named(cluster):
    def fault(topic, uri):
        doctor = examine(cluster, "--no-mpi", status=1, env={"RDV_URI": uri})
        assert server.secret[:-1] not in doctor.output
        return finding(doctor, "FAIL", topic)

    server = cluster.server("--listen", "127.0.0.1:0")
    (cluster.folder / "garbled").write_text("hello\n")
    assert "RDV_URI is not set" in fault("URI", None)
    assert 'no server has written "absent"' in fault("URI", "absent")
    assert 'cannot use the file "garbled"' in fault("URI", "garbled")
    assert fault("URI", server.uri[:-1])
    assert "does not know the secret" in fault("secret", server.uri.replace(server.secret, "0" * 32))
    server.stop()
    assert "no address leads" in fault("server", server.uri)
    examine(cluster, "--no-mpi", status=0, env={"RDV_AUTOSTART": 1})
    assert not cluster.processes("rdv-server")


def test_what_may_only_hurt_later_is_a_warning(cluster):
    server = cluster.server("--listen", "127.0.0.1:0")
    other = cluster.server("--listen", "127.0.0.1:0", uri_file=cluster.folder / "other")
    cluster.uri_file.write_text(server.uri.replace("://", f"://{other.addresses[0]},") + "\n")
    cluster.uri_file.chmod(0o644)
    doctor = examine(cluster, "--no-mpi", status=0, open_files=200, env={"RDV_TIMEOTU": 5})
    assert f"{other.addresses[0]}: another rdv-server" in finding(doctor, "warn", "address")
    assert "only loopback" in finding(doctor, "warn", "address")
    assert server.addresses[0] in finding(doctor, "ok", "address")
    assert "chmod 600" in finding(doctor, "warn", "URI")
    assert "up to 200" in finding(doctor, "warn", "descriptors")
    assert "did you mean RDV_TIMEOUT?" in finding(doctor, "warn", "variables")
    assert doctor.stdout.endswith("0 problems, 5 warnings\n") and doctor.stderr == ""


def test_every_command_points_out_a_misspelt_variable_but_not_its_value(cluster):
    wrong = {"RDV_URL": "the secret", "RVD_INDEX": 1, "rdv_timeout": 1, "RDV_COLOUR": 1, "RDV_TEST_X": 1, "RDVIEW": 1}
    for process in (cluster.server(env=wrong), cluster.rdv("status", env=wrong).succeeds()):
        assert sorted(re.findall(r"variable (\w+) means nothing to rdv(?:; did you mean (\w+))?", process.stderr)) == [
            ("RDV_COLOUR", ""),
            ("RDV_URL", "RDV_URI"),
            ("RVD_INDEX", "RDV_INDEX"),
            ("rdv_timeout", "RDV_TIMEOUT"),
        ]
        assert "the secret" not in process.output


def test_no_variable_that_the_code_uses_counts_as_misspelt(cluster):
    folders = ("agent", "cli", "client-lib", "server", "support")
    sources = [path for folder in folders for path in (SOURCE / folder).rglob("*.cpp")]
    used = {name for path in sources for name in re.findall(r'"(RDV_[A-Z_]+)"', path.read_text())}
    assert "RDV_URI" in used
    assert cluster.rdv("--version", env=dict.fromkeys(used, "1")).succeeds().stderr == ""
