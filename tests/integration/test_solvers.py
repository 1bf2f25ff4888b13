"""Debian's LAMMPS and OpenFOAM under a real Slurm get the results that they get under mpirun."""

import re
import shutil
import signal
from pathlib import Path

import pytest
from harness import wait_until
from harness.schedulers import Slurm, job_output

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

# A cold crystal, in which rounding errors do not grow. A checkpoint takes its name only when it is whole.
CRYSTAL = """\
if $(is_file(checkpoint)) then "jump SELF resume"
units lj
lattice fcc 1.0
region box block 0 4 0 4 0 4
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 0.01 1234 loop geom
pair_style lj/smooth/linear 2.5
pair_coeff 1 1 1.0 1.0
jump SELF compute
label resume
read_restart checkpoint
label compute
fix 1 all nve
label next
if "$(step) >= 1000" then "jump SELF done"
run 5 post no
write_restart checkpoint.new
shell mv checkpoint.new checkpoint
print "$(step)" file step screen no
shell sh pace
jump SELF next
label done
run 0 post no
print "$(step) $(pe:%.15g) $(ke:%.15g) $(press:%.15g)" file result
"""
LAMMPS = ["lmp", "-in", "in.crystal", "-log", "none", "-screen", "none"]

CAVITY = Path("/usr/share/doc/openfoam-examples/examples/incompressible/icoFoam/cavity/cavity")
DECOMPOSITION = """\
FoamFile { version 2.0; format ascii; class dictionary; object decomposeParDict; }
numberOfSubdomains 3;
method simple;
simpleCoeffs { n (3 1 1); delta 0.001; }
"""
ALLRUN = """\
#!/bin/sh -e
cp -r cavity {folder}
cd {folder}
blockMesh >log.blockMesh
decomposePar >log.decomposePar
touch {results}.decomposed
mpirun {options} -np 3 icoFoam -parallel >log.icoFoam
reconstructPar >log.reconstructPar
cp -r . {results}
"""


def require(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed; scripts/test does that for the long tier")


class Run:
    """Follows LAMMPS through its restarts."""

    def __init__(self, cluster):
        self.cluster = cluster

    def group(self):
        return self.cluster.group("lmp")

    def jobs(self):
        members = self.group().get("members", [])
        return [each["job"]["scheduler_job"] for each in members if each["state"] == "running"]

    def step(self):
        path = self.cluster.folder / "step"
        return int(path.read_text() or 0) if path.exists() else 0

    def wait_for_progress(self, restarts=0, hosts=2):
        def runs():
            group = self.group()
            steps = [(step["state"], step["members"]) for step in group.get("steps", [])]
            return ("running", hosts) in steps and group["restarts"] >= restarts and len(self.jobs()) == hosts

        wait_until(runs, f"a start on {hosts} hosts", 180)
        before = self.step()
        wait_until(lambda: self.step() > max(before, 5), "a further checkpoint", 180)

    def survive(self, mishap):
        restarts = self.group().get("restarts", 0)
        mishap()
        self.wait_for_progress(restarts + 1)


def result_of(cluster):
    return [float(word) for word in (cluster.folder / "result").read_text().split()]


def run_undisturbed(cluster, mpi):
    """Returns LAMMPS's result under mpirun, and leaves the folder ready for a run that takes its time."""
    require("lmp")
    folder = cluster.folder
    (folder / "in.crystal").write_text(CRYSTAL)
    (folder / "pace").write_text("")
    mpi.start(cluster.head, *LAMMPS, ranks=2).succeeds(timeout=120)
    result = result_of(cluster)
    for name in ("checkpoint", "step", "result"):
        (folder / name).unlink()
    (folder / "pace").write_text("sleep 3")
    return result


def test_lammps_outlives_all_its_jobs(scheduler, cluster, mpi):
    folder = cluster.folder
    undisturbed = run_undisturbed(cluster, mpi)
    limits = ["-o", "--time=1 --exclusive", "--warn", "TERM@10", "--need", 15, "--max-restarts", 20]
    cluster.rdv("submit", "--jobs", 2, *limits, "--", *LAMMPS).succeeds()
    run = Run(cluster)
    run.wait_for_progress()
    first = set(run.jobs())
    run.survive(lambda: cluster.processes("lmp")[0].signal(signal.SIGKILL))
    run.survive(lambda: scheduler.requeue(run.jobs()[0]))
    run.survive(lambda: scheduler.cancel(run.jobs()[1]))
    # Only their time limit ends these.
    later = set(run.jobs())
    wait_until(lambda: not (first | later) & set(run.jobs()), "the time limit", 180)
    run.wait_for_progress()
    assert not (first | later) & set(run.jobs()) and not (folder / "result").exists()

    (folder / "pace").write_text("")
    wait_until(lambda: run.group()["state"] == "finished", "the end", 180)
    scheduler.wait_until_empty()
    assert re.search("because the time limit of .* is near", job_output(cluster))
    assert result_of(cluster) == pytest.approx(undisturbed, rel=1e-9)


@pytest.mark.parametrize("scheduler", [lambda cluster: Slurm(cluster, cluster.hosts(4))], indirect=True, ids=["slurm"])
def test_lammps_grows_from_one_host_to_four_and_loses_one(scheduler, cluster, mpi):
    undisturbed = run_undisturbed(cluster, mpi)
    for host in scheduler.hosts[1:]:
        scheduler.close_host(host.name)
    options = ["--time", "20m", "--warn", "TERM@10", "--max-restarts", 1, "--grow-every", 5, "--last-call", 1]
    cluster.rdv("submit", "--nodes", "1:4", "--exclusive", *options, "--death-after", 5, "--", *LAMMPS).succeeds()
    run = Run(cluster)
    run.wait_for_progress(hosts=1)
    scheduler.open_host("node2")
    run.wait_for_progress(hosts=2)
    scheduler.open_host("node3")
    scheduler.open_host("node4")
    run.wait_for_progress(hosts=4)
    scheduler.hosts[2].crash()
    scheduler.ask("scontrol", "update", "NodeName=node3", "State=DOWN", "Reason=test")
    run.wait_for_progress(hosts=3)
    assert not (cluster.folder / "result").exists()

    (cluster.folder / "pace").write_text("")
    wait_until(lambda: run.group()["state"] == "finished", "the end", 180)
    scheduler.wait_until_empty()
    assert run.group()["restarts"] - run.group()["free_restarts"] == 1
    assert result_of(cluster) == pytest.approx(undisturbed, rel=1e-9)


def write_allrun(cluster, name, folder, options=""):
    script = cluster.folder / f"Allrun.{name}"
    script.write_text(ALLRUN.format(folder=folder, options=options, results=cluster.folder / name))
    script.chmod(0o755)
    return script


def fields(case):
    return {path.relative_to(case): path.read_bytes() for path in case.glob("0.*/*") if path.is_file()}


@pytest.mark.parametrize("files", ["shared", "staged"])
def test_openfoams_own_script_runs_on_held_hosts(scheduler, cluster, files):
    require("icoFoam")
    cluster.env["WM_PROJECT_DIR"] = "/usr/share/openfoam"
    shutil.copytree(CAVITY, cluster.folder / "cavity")
    (cluster.folder / "cavity/system/decomposeParDict").write_text(DECOMPOSITION)
    control = cluster.folder / "cavity/system/controlDict"
    # The binary format keeps every bit.
    control.write_text(re.sub(r"writeFormat\s+ascii", "writeFormat binary", control.read_text()))
    cluster.head.start(write_allrun(cluster, "expected", "work.mpirun", "--oversubscribe")).succeeds(timeout=300)

    # Each host has a /tmp of its own.
    place = ["work.rdv"] if files == "shared" else ["/tmp/cavity", "--stage . --collect 'processor*'"]
    scheduler.close_host("node3")
    options = ["--hold", "--jobs", 3, "-o", "--exclusive", "--wait"]
    submit = cluster.head.start("rdv", "submit", *options, "--", write_allrun(cluster, "result", *place))
    wait_until((cluster.folder / "result.decomposed").exists, "the serial part", 120)
    scheduler.open_host("node3")
    submit.succeeds(timeout=600)

    log = (cluster.folder / "result/log.icoFoam").read_text()
    assert set(re.findall(r"node\d", log)) == {"node1", "node2", "node3"}
    assert Path("0.5/U") in fields(cluster.folder / "result")
    assert fields(cluster.folder / "result") == fields(cluster.folder / "expected")
