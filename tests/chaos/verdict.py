"""What must hold after every run of the chaos suite, whatever its faults were."""

import contextlib
import time
from array import array
from collections import Counter

from harness import wait_until
from harness.cluster import Json
from harness.process import PATIENCE
from plan import Fault, Way
from trial import CASE, Trial

# As in worker.c.
_ROUNDS = 4


def judge(trial: Trial, patience: float = PATIENCE) -> None:
    """Runs the trial. Each failure begins with the name of what was broken."""
    if not trial.run(patience):
        remaining = [f"{entry.command} ({entry.cpu_seconds:g} s of CPU)" for entry in trial.cluster.processes()]
        view = trial.cluster.rdv("status", "--all").stdout
        raise AssertionError("\n".join([f"hang: {patience:g} s after the last fault, these run:", *remaining, view]))
    if trial.plan.max_restarts:
        _check_attempts_are_apart(trial)
    _check_results(trial)
    _check_exit_statuses(trial)
    status = _check_server_is_idle(trial)
    if trial.plan.max_restarts:
        _check_count_of_restarts(trial, status)
    _check_leftovers(trial, patience)


def _check_results(trial: Trial) -> None:
    plan, journal = trial.plan, trial.journal()
    checksum = sum(array("I", trial.data))
    results = [note for note in journal if note.what == "result"]
    for note in results:
        _, size, total = note.numbers
        if plan.way.is_pair:
            jobs = [1 - note.job]
        elif plan.max_restarts:
            jobs = [other.job for other in journal if other.what == "holds" and other.attempt == note.attempt]
        else:
            jobs = [index for index, ranks in enumerate(plan.ranks) for _ in range(ranks)]
        expected = (len(jobs), _ROUNDS * sum(job + 1 + checksum for job in jobs))
        assert (size, total) == expected, f"wrong result: {note} instead of {expected}"
    places = Counter((note.attempt, note.numbers[0]) for note in results)
    assert plan.way.is_pair or max(places.values(), default=1) == 1, f"wrong result: two ranks are one in {results}"


def _is_harmless(fault: Fault) -> bool:
    return fault.action != "partition" if fault.target == "server" else (fault.action, fault.target) == ("stop", "rank")


def _check_exit_statuses(trial: Trial) -> None:
    journal = trial.journal()
    last_attempt = max((note.attempt for note in journal), default=0)
    for job in trial.jobs:
        if job.process.returncode != 0:
            assert not all(map(_is_harmless, trial.struck)), f"needless failure: {job.process}"
            continue
        if trial.plan.way is Way.HOLD:
            finalized = sum(other.process.stdout.count("finalized\n") for other in trial.jobs)
            assert finalized == sum(trial.plan.ranks), f"false exit 0: {job.process}"
            continue
        notes = [note for note in journal[job.first_note :] if note.job == job.index]
        if trial.plan.spares and not notes:
            continue
        ranks = trial.plan.ranks[job.index]
        finished = sum(note.what == "result" and note.attempt == last_attempt for note in notes)
        assert finished == ranks <= job.process.stdout.count("finalized\n"), f"false exit 0: {job.process}"


def _is_idle(status: Json) -> bool:
    active = [group for group in status["groups"] if group["state"] not in ("finished", "failed")]
    states = [member["state"] for group in active for member in group["members"] if member["state"] != "left"]
    # A group that ended out of the server's hearing cannot be told from a suspended one, and keeps its leases.
    if active:
        return set(states) == {"unreachable"} and status["leases"] <= 1 + len(states)
    return status["leases"] == 1 and not (status["waiting_calls"] or status["names"] or status["fences"])


def _check_server_is_idle(trial: Trial) -> Json:
    deadline = time.monotonic() + PATIENCE
    while not _is_idle(status := trial.cluster.status()):
        assert time.monotonic() < deadline, f"left behind: in the server, {status}"
        time.sleep(1)  # Asking costs more than all else that happens now.
    if not trial.plan.way.is_pair and any(group["state"] == "finished" for group in status["groups"]):
        ranks = {note.numbers[0] for note in trial.journal() if note.what == "result"}
        assert len(ranks) == sum(trial.plan.ranks[: trial.plan.jobs]), "false exit 0: the group counts as finished"
    return status


def _check_attempts_are_apart(trial: Trial) -> None:
    journal = trial.journal()
    holders = Counter((note.attempt, note.numbers[0]) for note in journal if note.what == "holds")
    assert max(holders.values()) == 1, f"two holders: (attempt, rank) was started this often: {holders}"

    # A host that is cut off or stopped keeps its old ranks until it is back.
    beyond_reach = {fault.job for fault in trial.struck if fault.target == "host" and fault.action != "kill"}
    for note in journal:
        if note.what == "overlap":
            assert {note.job, note.numbers[1]} & beyond_reach, f"two attempts at once: {note}"


def _check_count_of_restarts(trial: Trial, status: Json) -> None:
    [group] = status["groups"]
    attempts = sorted({note.attempt for note in trial.journal()})
    causes = sum(fault.target != "server" for fault in trial.struck)
    assert group["restarts"] == attempts[-1] <= causes, f"counted twice: {group['restarts']} restarts, ran {attempts}"
    assert group["state"] == "finished", f"needless failure: with a spare and restarts to go, {group['failure']}"


def _check_leftovers(trial: Trial, patience: float) -> None:
    def processes() -> list[str]:
        return [entry.command for host in trial.hosts for entry in host.processes()]

    with contextlib.suppress(AssertionError):
        wait_until(lambda: not processes(), "the last process to end", patience)
    assert not (left := processes()), f"left behind: {left}"

    for index, host in enumerate(trial.hosts):
        killed = {fault.target for fault in trial.struck if fault.action == "kill" and fault.job == index}
        if "host" in killed or {"launcher", "keeper"} <= killed:
            continue  # Nobody was left to clean up.
        found = [path for folder in ("/tmp", "/dev/shm") for path in trial.path_on(host, folder).iterdir()]
        # What an MPI's own launcher leaves is its own affair, and so is MPICH's segment: see docs/reference/run.md.
        own = trial.plan.way.is_launched_by_rdv and trial.plan.mpi != "mpich5"
        names = {path.name for path in found if not path.is_mount() and (own or "rdv" in path.name)}
        if trial.plan.way is Way.STAGE:
            names = names - {"case"} | {path.name for path in trial.path_on(host, CASE).glob("*")} - {"data"}
            staged = trial.path_on(host, f"{CASE}/data")
            assert not staged.exists() or staged.read_bytes() == trial.data, f"wrong result: {host.name}'s staged file"
        assert not names, f"left behind: {names} on {host.name}"
