"""`rdv ps`, `stacks`, `signal` and `attach` reach the ranks through their launchers."""

import fcntl
import json
import os
import re
import select
import shutil
import signal
import struct
import subprocess
import termios

import pytest
from harness import ALL_MPIS, on_mpis_by_tier, wait_until
from harness.compiling import build_once
from harness.hosts import require_real_root
from harness.launch import start_group, start_hold, start_job, start_step

WRAPPER = ["sh", "-c", 'trap : USR1; "$@"; exit $?', "sh"]


@pytest.fixture(autouse=True)
def server(cluster):
    return cluster.server("--resume-grace", 0.2)


@pytest.fixture
def debuggee():
    return build_once(["gcc"], "debuggee.c", ["-g"], {})


def start_dozing(hosts, *command, ranks=2, **options):
    jobs = start_group(hosts, *command, ranks=[ranks], **options)
    for job in jobs:
        job.wait_for(rf"(process \d+ dozes\n){{{ranks}}}")
    return jobs


def release(cluster, jobs):
    cluster.rdv("signal", "g", "USR1").succeeds()
    return [job.succeeds().stdout for job in jobs]


def ps(cluster):
    return json.loads(cluster.rdv("ps", "g", "--json").succeeds().take_stdout())["processes"]


def await_states(cluster, *expected):
    def states():
        return [entry["process"]["state"] if entry["process"] else entry["why_no_process"] for entry in ps(cluster)]

    wait_until(lambda: states() == list(expected), f"the ranks to be {expected}")


def path_with(cluster, *programs):
    folder = cluster.folder / "-".join(("bin", *programs))
    folder.mkdir()
    for program in ("rdv", *programs):
        (folder / program).symlink_to(shutil.which(program, path=cluster.env["PATH"]))
    return {"PATH": folder}


def test_ps_shows_what_each_process_does(cluster):
    hosts = cluster.hosts(2)
    cpu = max(os.sched_getaffinity(0))
    hoard = "import os, time; hoard = b'x' * (64 << 20); print('ready', os.getpid(), flush=True); time.sleep(100)"
    script = f"""case $RDV_RANK in
        0) exec taskset -c {cpu} python3 -c "{hoard}";;
        1) echo ready; exec sha256sum /dev/zero;;
        2) exit;;
        3) echo ready; sleep 100; true;;
    esac"""
    jobs = start_group(hosts, "sh", "-c", script, ranks=[2])
    pid = int(jobs[0].wait_for(r"ready (\d+)")[1])
    await_states(cluster, "sleeping", "running", "exited", "sleeping")
    hoarder, spinner, _, wrapped = (entry["process"] for entry in ps(cluster))
    cluster.rdv("signal", "g", "STOP", "--rank", 1).succeeds()
    assert (hoarder["pid"], hoarder["program"], hoarder["cores"], hoarder["wrapper"]) == (
        pid,
        "python3",
        str(cpu),
        None,
    )
    assert 64 << 20 < hoarder["memory_bytes"] < 128 << 20
    assert hoarder["cpu_percent"] == 0 < spinner["cpu_percent"]
    assert (wrapped["program"], wrapped["wrapper"]["program"]) == ("sleep", "sh")
    await_states(cluster, "sleeping", "stopped", "exited", "sleeping")
    rows = [line.split() for line in cluster.rdv("ps", "g").succeeds().stdout.splitlines()]
    assert rows[0] == "RANK INDEX HOST PID PROGRAM STATE CPU MEMORY CORES WRAPPER".split()
    assert rows[2][3:7] == [str(spinner["pid"]), "sha256sum", "stopped", "0%"]
    assert rows[4][-2:] == ["sh", f"({wrapped['wrapper']['pid']})"]
    cluster.rdv("signal", "g", "TERM", "--rank", "2-3").fails(f"not reached rank 2 on {hosts[1].name}: exited", 1)
    for job in jobs:
        job.fails(f"rank 3 on {hosts[1].name} was killed by SIGTERM", 143)


def test_a_host_that_does_not_answer_is_named_and_the_others_are_shown(cluster, debuggee):
    hosts = cluster.hosts(2)
    jobs = start_dozing(hosts, debuggee, ranks=1)
    jobs[1].signal(signal.SIGSTOP)
    listed, stacks = (cluster.head.start("rdv", command, "g") for command in ("ps", "stacks"))
    attach = cluster.head.start("rdv", "attach", "g", 1, "--timeout", 2)
    assert re.search(r"^0 .* debuggee +(sleeping|running|traced) .*\n1 .* no answer ", listed.succeeds().stdout, re.M)
    assert stacks.wait() == 1
    assert f"No stack from rank 1 on {hosts[1].name}: no answer\n" in stacks.stdout
    assert "doze at debuggee.c" in stacks.stdout
    attach.fails(f"cannot attach to rank 1 on {hosts[1].name}: no answer", 1)
    jobs[1].signal(signal.SIGCONT)
    await_states(cluster, "sleeping", "sleeping")
    wait_until(lambda: not cluster.processes("rank-inspector"), "the work on old questions to end")
    release(cluster, jobs)


@on_mpis_by_tier(*ALL_MPIS)
def test_stacks_name_the_one_rank_that_keeps_the_others_in_a_collective(cluster, mpi):
    hosts = mpi.where_it_can_end(cluster.hosts(2))
    ranks, odd = ([8, 9], 11) if mpi.name == "openmpi4" else ([2, 2], 3)
    program = mpi.compile("one_rank_loops.c", "-g", rdv=False)
    jobs = start_group(hosts, *WRAPPER, program, odd, ranks=ranks, env=mpi.env)
    for job, count in zip(jobs, ranks, strict=True):
        job.wait_for(rf"(rank \d+ is process \d+\n){{{count}}}")
    said = sorted(
        (int(rank), int(pid)) for job in jobs for rank, pid in re.findall(r"(\d+) is process (\d+)", job.stdout)
    )
    assert [(entry["rank"], entry["process"]["pid"]) for entry in ps(cluster)] == said

    def once_all_have_arrived():
        text = cluster.rdv("stacks", "g").succeeds().stdout
        return "printf" not in text and "fflush" not in text and text

    text = wait_until(once_all_have_arrived, "the ranks to get past their greeting")
    inside = cluster.rdv("stacks", "g", "--rank", 0, "--inside-mpi", "--json").succeeds()
    release(cluster, jobs)
    headline, lonely, crowd = text.split("\n\n")
    where = f"Rank {odd} on {hosts[1].name}"
    assert headline == f"{sum(ranks)} ranks have 2 different stacks. {where} differs from all others."
    assert re.fullmatch(rf"{where}:\n +loop_for_ever at one_rank_loops.c:\d+\n +main at one_rank_loops.c:\d+", lonely)
    assert re.fullmatch(rf"{sum(ranks) - 1} ranks .*:\n +\S+ in libmpi.*\n +main at one_rank_loops.c:\d+\n", crowd)
    assert len(json.loads(inside.stdout)["stacks"][0]["frames"]) > 2


def test_stacks_come_from_either_tool_and_a_missing_one_is_named(cluster, debuggee):
    hosts = cluster.hosts(3)
    paths = [path_with(cluster, "eu-stack"), path_with(cluster, "gdb"), path_with(cluster)]
    jobs = [start_job(hosts[i], debuggee, jobs=3, env={"RDV_INDEX": i, **paths[i]}) for i in range(3)]
    for job in jobs:
        job.wait_for("dozes")
    cluster.rdv("signal", "g", "STOP").succeeds()
    await_states(cluster, *["stopped"] * 3)
    stacks = cluster.rdv("stacks", "g", "--json", "--threads")
    assert stacks.returncode == 1
    found = json.loads(stacks.stdout)
    assert sorted(rank for stack in found["stacks"] for rank in stack["ranks"]) == [0, 1]
    for stack in found["stacks"]:
        assert stack["stopped"]
        assert [(frame["function"], frame["module"]) for frame in stack["frames"][-2:]] == [
            ("doze", "debuggee"),
            ("main", "debuggee"),
        ]
    assert [(entry["ranks"], "install elfutils or gdb" in entry["why"]) for entry in found["missing"]] == [([2], True)]
    cluster.rdv("attach", "g", 2).fails(f'cannot run "gdb" on {hosts[2].name}', 127)
    await_states(cluster, *["stopped"] * 3)
    cluster.rdv("signal", "g", "CONT").succeeds()
    release(cluster, jobs)


def test_no_tracer_waits_for_a_rank_that_the_kernel_keeps(cluster, debuggee):
    jobs = start_dozing([cluster.host()], debuggee, "blocked", ranks=1)
    await_states(cluster, "blocked")
    assert re.search("No stack from rank 0 .*: it is blocked in the kernel", cluster.rdv("stacks", "g").stdout)
    cluster.rdv("attach", "g", 0).fails("it is blocked in the kernel", 1)
    release(cluster, jobs)


def test_an_ordinary_user_gets_stacks_or_the_reason_why_not(cluster, server, debuggee):
    require_real_root()
    host = cluster.host()
    shutil.copy(debuggee, f"/proc/{host.init_pid}/root/tmp")
    shutil.copy(shutil.which("rdv", path=cluster.env["PATH"]), f"/proc/{host.init_pid}/root/tmp")
    as_stranger = ["setpriv", "--reuid=61002", "--regid=61002", "--clear-groups", "env", "-C", "/tmp", "HOME=/tmp"]
    script = "exec ./debuggee $([ $RDV_RANK = 1 ] && echo secretive)"
    run = ["/tmp/rdv", "run", "--group", "g", "--jobs", 1, "-n", 2, "--", "sh", "-c", script]
    job = host.start(*as_stranger, *run, env={"RDV_URI": server.uri})
    job.wait_for("dozes\n.*dozes")
    stacks = cluster.rdv("stacks", "g")
    assert "doze at debuggee.c" in stacks.stdout
    assert re.search("No stack from rank 1 .*: the kernel does not let its user trace it", stacks.stdout)
    cluster.rdv("attach", "g", 1).fails("cannot attach to rank 1 .* does not let its user trace it", 1)
    release(cluster, [job])


def test_attach_reads_and_sets_a_variable_on_another_host(cluster, debuggee):
    hosts = cluster.hosts(2)
    jobs = start_dozing(hosts, *WRAPPER, debuggee)
    commands = "print riddle\nshell hostname\nset var riddle = 7\nprint nonsense\nquit 3\n"
    attach = cluster.rdv("attach", "g", 3, stdin=commands).fails('No symbol "nonsense"', 3)
    assert re.search(rf"\$1 = 1003\n.*{hosts[1].name}\n", attach.stdout)
    batch = cluster.rdv("attach", "g", 0, "--", "-batch", "-ex", "print riddle").succeeds()
    assert "$1 = 1000\n" in batch.stdout
    assert sorted(re.findall(r"riddle (\d+)", "".join(release(cluster, jobs)))) == ["1000", "1001", "1002", "7"]


class Terminal:
    """Runs a command on a terminal, which is its controlling one."""

    def __init__(self, host, *command):
        self.master, self.slave = os.openpty()
        self.resize(31, 97)
        self.settings = termios.tcgetattr(self.slave)
        self.process = host.start(
            "setsid",
            "--ctty",
            "sh",
            "-c",
            'exec "$@" >&0',
            "sh",
            *command,
            stdin=self.slave,
            own_session=False,
            env={"TERM": "vt100"},
        )
        self.screen = ""

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def expect(self, keys, pattern):
        def has_appeared():
            if select.select([self.master], [], [], 0)[0]:
                self.screen += os.read(self.master, 65536).decode()
            return re.search(pattern, self.screen, re.DOTALL)

        self.screen = ""
        os.write(self.master, keys.encode())
        wait_until(has_appeared, f"{pattern!r} on the terminal")

    def close(self):
        """Returns whether the settings are as they were."""
        settings = termios.tcgetattr(self.slave)
        os.close(self.master)
        os.close(self.slave)
        return settings == self.settings


def test_the_debugger_has_the_users_terminal(cluster, server, debuggee):
    jobs = start_dozing([cluster.host()], debuggee, ranks=1)
    terminal = Terminal(cluster.head, "rdv", "attach", "g", 0)
    terminal.expect("", r"\(gdb\) ")
    terminal.expect("print ridd\t\r", r"= 1000.*\(gdb\) ")
    terminal.expect("shell stty size; echo $TERM\r", r"31 97\s+vt100.*\(gdb\) ")
    assert "gdb is tracing it" in cluster.rdv("stacks", "g").stdout
    await_states(cluster, "traced")
    terminal.resize(40, 120)
    server.kill()
    cluster.server("--resume-grace", 30)
    terminal.expect("shell stty size\r", r"40 120.*\(gdb\) ")
    terminal.expect("continue\r", "Continuing")
    await_states(cluster, "sleeping")
    terminal.expect("\x03", r"received signal SIGINT.*\(gdb\) ")
    terminal.expect("quit\ry\r", "detached")
    terminal.process.succeeds()
    assert terminal.close()
    release(cluster, jobs)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_rank_runs_on_without_breakpoints_when_its_user_has_gone(cluster, debuggee, how):
    jobs = start_dozing([cluster.host()], debuggee, ranks=1)
    attach = cluster.head.start("rdv", "attach", "g", 0, stdin=subprocess.PIPE)
    attach.write("break printf\ncontinue\n")
    attach.wait_for("Continuing")
    attach.signal(how)
    attach.wait()
    wait_until(lambda: not cluster.processes("gdb"), "the debugger to end")
    assert "riddle 1000" in release(cluster, jobs)[0]


def test_a_debugger_does_not_keep_a_step_that_has_failed(cluster, debuggee):
    jobs = start_dozing(cluster.hosts(2), debuggee, ranks=1, flags=["--grace", 0.2])
    attach = cluster.head.start("rdv", "attach", "g", 1, stdin=subprocess.PIPE)
    attach.wait_for(r"\(gdb\) ")
    cluster.rdv("signal", "g", "KILL", "--rank", 0).succeeds()
    for job in jobs:
        job.fails("rank 0 .* SIGKILL", 137)
    attach.wait()


def test_ranks_that_start_stopped_wait_for_a_debugger(cluster, debuggee):
    jobs = start_group(cluster.hosts(2), debuggee, flags=["--start-stopped"])
    jobs[0].wait_for("stopped at their start; `rdv signal GROUP CONT`")
    await_states(cluster, "stopped", "stopped")
    assert [entry["process"]["program"] for entry in ps(cluster)] == ["debuggee"] * 2
    attach = cluster.head.start("rdv", "attach", "g", 1, stdin=subprocess.PIPE)
    attach.write("break main\n")
    attach.wait_for("Breakpoint 1 at")
    assert [job.stdout for job in jobs] == ["", ""]
    cluster.rdv("signal", "g", "CONT").succeeds()
    jobs[0].wait_for("dozes")
    attach.write("continue\nprint riddle\n")
    attach.close_stdin()
    assert re.search(r"Breakpoint 1, main .*\$1 = 0\n", attach.succeeds().stdout, re.DOTALL)
    jobs[1].wait_for("dozes")
    release(cluster, jobs)


def test_stopped_ranks_obey_a_signal_to_end_at_once(cluster, debuggee):
    job = start_job(cluster.host(), debuggee, flags=["--start-stopped", "--grace", "1h"])
    job.wait_for("stopped at their start")
    job.signal(signal.SIGINT)
    job.fails("killed by SIGINT", 130)


def test_the_steps_of_a_held_group_are_told_apart(cluster, debuggee):
    job = start_hold(cluster.host(), slots=3)
    cluster.wait_for_jobs("g", 1)
    cluster.rdv("stacks", "g").fails("runs no ranks now", 1)
    first = start_step(cluster.head, "-n", 2, debuggee)
    first.wait_for("dozes\n.*dozes")
    second = start_step(cluster.head, "-n", 1, "--start-stopped", debuggee)
    await_states(cluster, "sleeping", "sleeping", "stopped")
    text = cluster.rdv("stacks", "g").succeeds().stdout
    assert re.search(r"^Step 1, debuggee: 2 ranks.*^Step 2, debuggee: 1 stack.*, stopped:", text, re.M | re.S)
    cluster.rdv("attach", "g", 0).fails("steps 1-2 .* choose one with --step", 1)
    assert "= 1001" in cluster.rdv("attach", "g", 1, stdin="print riddle\n").succeeds().stdout
    cluster.rdv("signal", "g", "KILL", "--step", 2).succeeds()
    second.fails("SIGKILL", 137)
    cluster.rdv("signal", "g", "KILL", "--step", 2).fails("runs no step 2 now", 1)
    release(cluster, [first])
    cluster.rdv("release", "g").succeeds()
    job.succeeds()


@pytest.mark.needs_hosts
def test_a_spawned_world_is_a_step_of_its_own(cluster, mpi):
    command = [mpi.compile("run_spawn.c", rdv=False), "watch", "linger"]
    job = start_job(cluster.host(), *command, flags=["--slots", 3], env={**mpi.env, **mpi.connect_env})
    job.wait_for("disconnected")
    wait_until(lambda: ps(cluster)[0]["why_no_process"] == "exited", "the parent to exit")
    stacks = json.loads(cluster.rdv("stacks", "g", "--json").succeeds().stdout)["stacks"]
    assert (2, [1]) in [(stack["step"], stack["ranks"]) for stack in stacks]
    assert "main (" in cluster.rdv("attach", "g", 1, "--step", 2, stdin="backtrace\n").succeeds().stdout
    cluster.rdv("signal", "g", "KILL").succeeds()
    job.fails("of the spawned .* SIGKILL", 137)


def test_what_cannot_be_done_is_refused_with_the_reason(cluster, debuggee):
    commands = (["stacks", "g"], ["signal", "g", "USR1"], ["attach", "g", 0])

    def all_refuse(reason):
        for command in commands:
            cluster.rdv(*command).fails(reason, 1)

    all_refuse('knows no group "g"')
    jobs = [start_job(cluster.head, debuggee, jobs=2)]
    cluster.wait_for_jobs("g", 1)
    all_refuse("is still gathering")
    jobs += [start_job(cluster.head, debuggee, jobs=2)]
    for job in jobs:
        job.wait_for("dozes")
    cluster.rdv("attach", "g", 2).fails("has no rank 2; its last is 1", 1)
    cluster.rdv("signal", "g", "KILL", "--rank", "1-2").fails("has no rank 2; its last is 1", 1)
    cluster.rdv("signal", "g", "KIL").fails("SIGNAL takes a signal", 2)
    cluster.rdv("stacks", "g", "--rank", "3-1").fails("--rank takes ranks", 2)
    release(cluster, jobs)
    wait_until(lambda: cluster.group("g")["state"] == "finished", "the group to finish")
    all_refuse("has finished")


def test_a_group_of_the_library_is_out_of_reach(cluster, mpi):
    job = mpi.start(cluster.host(), mpi.compile("join.c"), "g", 1, "hold")
    job.wait_for("^merged")
    for command in (["stacks", "g"], ["signal", "g", "USR1"], ["attach", "g", 0]):
        cluster.rdv(*command).fails("has joined through the library.* `rdv ps` gives their hosts", 1)
    listed = cluster.rdv("ps", "g").succeeds()
    assert listed.stdout.split()[-2:] == ["join", "running"]
    assert "only a launcher" in listed.stderr
    (cluster.folder / "go").touch()
    job.succeeds()
