"""Debian's solvers under a real Slurm get the results that they get under mpirun or sbatch.

The inputs and commands for GROMACS, LAMMPS and OpenFOAM are those of docs/recipes, with minutes in place of hours.
"""

import re
import shlex
import shutil
import signal
from pathlib import Path

import pytest
from harness import wait_until
from harness.pages import Page, edited
from harness.schedulers import Slurm, job_output

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

GROMACS, LAMMPS, OPENFOAM = (Page(f"recipes/{name}.md") for name in ("gromacs", "lammps", "openfoam"))

# The recipe's crystal is cold, so rounding errors do not grow. These lines let a test follow it and slow it down.
RENAME = "shell mv checkpoint.new checkpoint\n"
CRYSTAL = edited(LAMMPS.files["in.crystal"], {RENAME: RENAME + 'print "$(step)" file step screen no\nshell sh pace\n'})
LMP = shlex.split(LAMMPS.command("rdv submit").partition(" -- ")[2])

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


def start_typing(cluster, *commands):
    return cluster.head.start("bash", "-ec", "\n".join(["exec 2>&1", *commands]))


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
    mpi.start(cluster.head, *LMP, ranks=2).succeeds(timeout=120)
    result = result_of(cluster)
    for name in ("checkpoint", "step", "result"):
        (folder / name).unlink()
    (folder / "pace").write_text("sleep 3")
    return result


def test_lammps_outlives_all_its_jobs(scheduler, cluster, mpi):
    folder = cluster.folder
    undisturbed = run_undisturbed(cluster, mpi)
    limits = ["-o", "--time=1 --exclusive", "--warn", "TERM@10", "--need", 15, "--max-restarts", 20]
    cluster.rdv("submit", "--jobs", 2, *limits, "--", *LMP).succeeds()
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
    hurry = "--warn TERM@10 --grow-every 5 --last-call 1 --death-after 5"
    changes = {"--time 4h": "--time 20m", "--max-restarts 60": "--max-restarts 1", "--warn TERM@1m": hurry}
    start_typing(cluster, edited(LAMMPS.command("rdv submit"), changes)).succeeds()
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
    LAMMPS.expect_shown_in(start_typing(cluster, *LAMMPS.starting_at("rdv status")).succeeds(180).stdout)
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


def prepare_cavity(cluster):
    require("icoFoam")
    cluster.env |= dict(word.split("=") for word in OPENFOAM.command("export").split()[1:])
    start_typing(cluster, *OPENFOAM.before("rdv submit")).succeeds()
    control = cluster.folder / "cavity/system/controlDict"
    # The binary format keeps every bit.
    control.write_text(re.sub(r"writeFormat\s+ascii", "writeFormat binary", control.read_text()))


@pytest.mark.parametrize("files", ["shared", "staged"])
def test_openfoams_own_script_runs_on_held_hosts(scheduler, cluster, files):
    prepare_cavity(cluster)
    cluster.head.start(write_allrun(cluster, "expected", "work.mpirun", "--oversubscribe")).succeeds(timeout=300)

    # Each host has a /tmp of its own.
    place = ["work.rdv"] if files == "shared" else ["/tmp/cavity", "--stage . --collect 'processor*'"]
    scheduler.close_host("node3")
    options = ["--hold", "--start-early", "--jobs", 3, "-o", "--exclusive", "--wait"]
    submit = cluster.head.start("rdv", "submit", *options, "--", write_allrun(cluster, "result", *place))
    wait_until((cluster.folder / "result.decomposed").exists, "the serial part", 120)
    scheduler.open_host("node3")
    submit.succeeds(timeout=600)

    log = (cluster.folder / "result/log.icoFoam").read_text()
    assert set(re.findall(r"node\d", log)) == {"node1", "node2", "node3"}
    assert Path("0.5/U") in fields(cluster.folder / "result")
    assert fields(cluster.folder / "result") == fields(cluster.folder / "expected")


def under_sbatch(scheduler, *words):
    """Afterwards no job can have more than one node."""
    scheduler.ask("sbatch", *words)
    wait_until(lambda: not scheduler.queue(), "the end under sbatch", 300)
    scheduler.cap_nodes_per_job(1)


def test_a_job_script_for_openfoam_gives_sbatchs_result(scheduler, cluster):
    prepare_cavity(cluster)
    case, expected = cluster.folder / "cavity", cluster.folder / "expected"
    shutil.copytree(case, expected)
    under_sbatch(scheduler, "--chdir", expected, expected / "job.sh")
    output = start_typing(cluster, "cd cavity", *OPENFOAM.starting_at("rdv submit")).succeeds(300).stdout
    assert "3 jobs of 1 host" in output
    OPENFOAM.expect_shown_in(output)
    assert set(re.findall(r"node\d", (case / "log.icoFoam").read_text())) == {"node1", "node2", "node3"}
    assert Path("0.5/U") in fields(case)
    assert fields(case) == fields(expected)


SILICON = """\
&control calculation='{stage}', prefix='si', outdir='work', pseudo_dir='/usr/share/espresso/pseudo' /
&system ibrav=2, celldm(1)=10.2, nat=2, ntyp=1, ecutwfc=12, nbnd=8 /
&electrons conv_thr=1d-10 /
ATOMIC_SPECIES
Si 28.086 Si.pz-vbc.UPF
ATOMIC_POSITIONS alat
Si 0 0 0
Si 0.25 0.25 0.25
K_POINTS automatic
{points} {points} {points} 1 1 1
"""
ESPRESSO_JOB = """\
#!/bin/bash
#SBATCH -J silicon
#SBATCH -N 2
#SBATCH --ntasks-per-node=1
#SBATCH -t 00:20:00
set -e
export OMP_NUM_THREADS=1
rm -rf work
srun --mpi=pmix pw.x -nk 2 -in scf.in >scf.txt
hostname >between; sh pace
time /usr/bin/mpirun --bind-to none -np $SLURM_NTASKS pw.x -nk 2 <nscf.in >nscf.txt
"""


def espresso_results(cluster):
    texts = [(cluster.folder / f"{stage}.txt").read_text() for stage in ("scf", "nscf")]
    assert all(re.search(r"distributed on +2 nodes.*JOB DONE", text, re.DOTALL) for text in texts)
    found = re.findall(r"^! +total energy.*|highest occupied.*", "".join(texts), re.MULTILINE)
    assert len(found) == 3
    return found


@pytest.mark.parametrize("loses_host", [False, True])
def test_a_job_script_for_quantum_espresso_gives_sbatchs_result(scheduler, cluster, loses_host):
    require("pw.x")
    folder = cluster.folder
    for stage, points in (("scf", 2), ("nscf", 3)):
        (folder / f"{stage}.in").write_text(SILICON.format(stage=stage, points=points))
    (folder / "job.sh").write_text(ESPRESSO_JOB)
    (folder / "pace").write_text("")
    under_sbatch(scheduler, "job.sh")
    expected = espresso_results(cluster)
    for name in ("scf.txt", "nscf.txt", "between"):
        (folder / name).unlink()

    (folder / "pace").write_text('[ "$RDV_RESTART_COUNT" = 1 ] || sleep 1000' if loses_host else "")
    options = ["--max-restarts", 1, "--death-after", 5] if loses_host else []
    cluster.server()
    submit = cluster.head.start("rdv", "submit", "--wait", *options, "job.sh")
    if loses_host:
        between = folder / "between"
        name = wait_until(lambda: between.exists() and between.read_text().strip(), "the first stage", 300)
        next(host for host in scheduler.hosts if host.name == name).crash()
        scheduler.ask("scontrol", "update", f"NodeName={name}", "State=DOWN", "Reason=test")
    submit.succeeds(timeout=600)
    assert espresso_results(cluster) == expected
    assert cluster.group("silicon")["restarts"] == loses_host


COARRAYS = """\
program ring
  character(len=16) :: host[*]
  call hostnm(host)
  sync all
  if (this_image() == 1) print '(*(a, 1x))', (trim(host[image]), image = 1, num_images())
  sync all
end program
"""


def test_opencoarrays_cafrun_spans_the_group(scheduler, cluster):
    require("cafrun")
    # Debian's settings leave Open MPI no one-sided communication over TCP.
    cluster.env["OMPI_MCA_osc"] = "pt2pt"
    (cluster.folder / "ring.f90").write_text(COARRAYS)
    cluster.head.run("caf", "ring.f90", "-o", "ring").succeeds()
    (cluster.folder / "job.sh").write_text("#!/bin/sh\n#SBATCH -N3 --ntasks-per-node=1 -o hosts\ncafrun -n 3 ./ring\n")
    scheduler.cap_nodes_per_job(1)
    cluster.head.start("rdv", "submit", "--wait", "job.sh").succeeds(timeout=300)
    assert sorted((cluster.folder / "hosts").read_text().split()) == ["node1", "node2", "node3"]


def test_gromacs_runs_to_its_end_through_maxh_a_time_limit_and_a_stall(scheduler, cluster, mpi):
    require("gmx_mpi")
    folder = cluster.folder
    start_typing(cluster, *GROMACS.before("rdv submit")).succeeds()
    options, _, mdrun = GROMACS.command("rdv submit").partition(" -- ")
    # GROMACS does the same sums in any number of parts if -reprod is given, and the checkpoints fall on search steps.
    mdrun += " -reprod -dlb no -pin off"
    mpi.start(cluster.head, *shlex.split(mdrun), ranks=2).succeeds(timeout=600)
    undisturbed = (folder / "md.gro").read_text()
    for path in folder.glob("md[._]*"):
        if path.suffix != ".tpr":
            path.unlink()

    options = edited(options, {"--time 4h": "--time 1m", "TERM@5m": "TERM@20", "--stall 30m": "--stall 8s --grace 2"})
    # The third attempt starts mdrun just before the warning, so that it meets the limit on a fast machine too.
    script = """case $RDV_RESTART_COUNT in
        0) exec "$@" -maxh 0.0005 ;;
        2) while [ $(($(date +%s) + 24)) -lt $RDV_DEADLINE ]; do echo waiting; sleep .5; done ;;
        esac; exec "$@" """
    start_typing(cluster, f"{options} -- sh -c {shlex.quote(script)} sh {mdrun}").succeeds()
    wait_until(lambda: cluster.group("water").get("restarts"), "the attempt that -maxh ends", 180)
    wait_until(lambda: (folder / "md.log").read_text().count("Started mdrun") > 1, "the second attempt")
    cluster.processes("gmx_mpi")[0].signal(signal.SIGSTOP)
    GROMACS.expect_shown_in(start_typing(cluster, *GROMACS.starting_at("rdv status")).succeeds(600).stdout)
    scheduler.wait_until_empty()
    causes = [step["cause"]["kind"] for step in cluster.group("water")["steps"] if step["cause"]]
    assert causes[:3] == ["not_done", "stalled", "out_of_time"]
    assert (folder / "md.gro").read_text() == undisturbed
