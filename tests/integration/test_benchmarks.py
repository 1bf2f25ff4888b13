"""The benchmarks work at small sizes, and their checks notice a wrong result. Nothing here looks at a time."""

import os
import re
import struct
import subprocess
import sys

import pytest
from harness import BUILD, SOURCE

pytestmark = [pytest.mark.long, pytest.mark.needs_hosts, pytest.mark.timeout(600)]


@pytest.fixture(scope="module", autouse=True)
def _built():
    subprocess.run(["cmake", "--build", BUILD, "--target", "benchmarks"], check=True)


def bench(*arguments):
    # It makes namespaces of its own.
    env = {name: value for name, value in os.environ.items() if name != "RDV_TEST_INSIDE_NAMESPACES"}
    command = [sys.executable, "-B", SOURCE / "tests/benchmarks/bench.py", *arguments]
    return subprocess.run(
        command, env={**env, "PYTHONPATH": str(SOURCE / "tests/integration")}, capture_output=True, text=True
    )


def test_every_measure_gives_figures_and_a_missing_peer_is_absent():
    run = bench("--small", "--without", "tcpstore", "--without", "torchrun")
    assert run.returncode == 0, run.stdout + run.stderr
    measures = re.findall(r"^([a-z-]+):", run.stdout, re.MULTILINE)
    expected = "hours queues start restart step steps rsh running staging waiting lookup"
    expected += " wire-up wire-up exchange million overload supervision growth"
    assert measures == expected.split()
    for label in (
        "mpirun -n 3",
        "ompi-server, tree",
        "rdv_comm_join",
        "rdv run",
        "rdv mpiexec",
        "rdv, compressed, all unpacked",
    ):
        assert re.search(rf"^  {label} +[\d.]+ s$", run.stdout, re.MULTILINE), run.stdout
    for label in ("rdv_comm_join / mpirun", "rdv, preloaded / ompi-server", "rdv run --stage / tar"):
        assert re.search(rf"^  {label} +[\d.]+$", run.stdout, re.MULTILINE), run.stdout
    assert re.search(r"^  TCPStore, plain blobs +absent$", run.stdout, re.MULTILINE)


def rows_of_hours(*arguments):
    run = bench("hours", *arguments)
    assert run.returncode == 0 and "unfinished" not in run.stdout, run.stdout + run.stderr
    rows = re.findall(r"^    [a-z, ]+((?: +[\d.]+){5})$", run.stdout, re.MULTILINE)
    assert len(rows) == 11, run.stdout
    return [[float(word) for word in row.split()] for row in rows]


def test_in_the_model_rdv_takes_no_longer_than_plain_jobs_and_a_long_run_wastes_little():
    rows = rows_of_hours("--runs", "40", "--nodes", "32")
    assert all(ratio <= 1.05 for _, _, ratio, _, _ in rows), rows
    assert all(ratio < 1 and cost < 1.15 for _, _, ratio, _, cost in rows[5:]), rows


def test_a_log_as_people_save_it_gives_the_same_hours_and_another_file_is_refused(tmp_path):
    jobs = [f"{n} {n * 5000} -1 {3000 + n % 7 * 2000} {1 + n % 6} -1 -1 -1 20000 -1 1" for n in range(1, 900)]
    (tmp_path / "clean.swf").write_text("\n".join(["; MaxProcs: 8", *jobs, ""]))
    (tmp_path / "saved.swf").write_text("\r\n".join(["\ufeff; MaxProcs: 8", "", *jobs]))
    clean, saved = (rows_of_hours("--runs", "3", "--trace", tmp_path / name) for name in ("clean.swf", "saved.swf"))
    assert clean == saved
    (tmp_path / "other.swf").write_text("; a comment\nJobID,Submit\n")
    assert "line 2 is no job" in bench("hours", "--trace", tmp_path / "other.swf").stderr


def test_an_unknown_measure_is_refused_with_the_choices():
    run = bench("wireup")
    assert run.returncode == 2
    assert "there is no measure 'wireup'; choose from hours, queues, start" in run.stderr


@pytest.mark.parametrize(
    ("program", "step"), [("rdv", "unpacked 1"), ("launcher", "start-all 4"), ("launcher", "start-on-demand 4")]
)
def test_a_host_notices_wrong_endpoints(cluster, program, step):
    server = cluster.server()
    cluster.rdv("publish", "serving", "yes").succeeds()
    hosts = []
    for number, last_byte in enumerate((b"a", b"b")):
        file = cluster.folder / f"endpoints{number}"
        file.write_bytes(2 * (struct.pack("=I", 4000) + last_byte.rjust(4000)))
        command = [BUILD / f"benchmarks/{program}_hosts", server.uri, file, number, 1]
        hosts.append(cluster.head.start(*command, stdin=subprocess.PIPE))
        hosts[-1].write("connect 0\n")
        hosts[-1].wait_for("step 1 ended")
    for host in hosts:
        host.write(step + "\n")
    # The first to end may take the other's group with it.
    assert [host.wait() for host in hosts] == [1, 1]
    complaints = {f"host {own} received wrong endpoints for host {1 - own}\n" for own in (0, 1)}
    assert complaints & {host.stderr for host in hosts}
