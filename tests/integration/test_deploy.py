"""The files in deploy/, as far as they can be run here."""

import json
import re
import shlex
import shutil

import pytest
import yaml
from harness import BUILD, SOURCE, wait_until
from harness.paths import MPI_DIR

DEPLOY = SOURCE / "deploy"
KUBERNETES = MPI_DIR / "kubernetes/bin"

pytestmark = pytest.mark.needs_hosts


def container_in(manifest):
    *_, workload = yaml.safe_load_all((DEPLOY / "kubernetes" / manifest).read_text())
    return workload["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.ci
def test_the_kubernetes_pods_commands_work_together(cluster, mpi):
    """Test hosts stand in for pods, and /tmp for their volumes."""
    secret = yaml.safe_load(cluster.head.run(DEPLOY / "kubernetes/secret.sh").succeeds().stdout)
    program = mpi.compile(SOURCE / "examples/rolling_start.c")
    cluster.env.update(mpi.env, PATH=f"{program.parent}:{cluster.env['PATH']}")

    def start_pod(host, container, **env):
        host.run("mkdir", "-p", "/tmp/etc/rdv", "/tmp/var/lib/rdv").succeeds()
        host.run("tee", "/tmp/etc/rdv/uri", stdin=secret["stringData"]["uri"]).succeeds()
        env.update({each["name"]: "/tmp" + each["value"] for each in container.get("env", [])})
        return host.start(*(word.replace("=/", "=/tmp/") for word in container["command"]), env=env)

    service = cluster.host("rdv")
    pods = []
    for index, host in enumerate(cluster.hosts(4)):
        with host.etc_hosts.open("a") as names:
            names.write(f"{service.address} rdv\n")
        pods.append(start_pod(host, container_in("job.yaml"), JOB_COMPLETION_INDEX=3 - index))
    server = start_pod(service, container_in("server.yaml"))
    assert [pod.succeeds().stdout[:7] for pod in pods] == ["", "", "", "8 ranks"]
    assert server.stop() == 0


@pytest.mark.long
@pytest.mark.timeout(300)
def test_a_real_api_server_accepts_the_manifests(cluster):
    if not (KUBERNETES / "kube-apiserver").exists():
        pytest.skip("Kubernetes is not installed under RDV_TEST_MPI_DIR; docs/development/testing.md says how")
    host = cluster.host()
    host.run("openssl", "genrsa", "-out", "key").succeeds()
    (cluster.folder / "tokens").write_text("test,admin,admin,system:masters\n")
    etcd = host.start(KUBERNETES / "etcd", "--data-dir=/tmp/etcd", "--log-level=error")
    api_server = host.start(
        KUBERNETES / "kube-apiserver",
        *("--etcd-servers=http://127.0.0.1:2379", "--bind-address=127.0.0.1", f"--advertise-address={host.address}"),
        *("--cert-dir=certificates", "--token-auth-file=tokens", "--service-cluster-ip-range=10.96.0.0/24"),
        *("--service-account-issuer=test", "--service-account-key-file=key", "--service-account-signing-key-file=key"),
    )

    def kubectl(*arguments, stdin=None):
        access = [
            "--server=https://127.0.0.1:6443",
            "--token=test",
            "--certificate-authority=certificates/apiserver.crt",
        ]
        return host.run(KUBERNETES / "kubectl", *access, *arguments, stdin=stdin)

    def dry_run(text):
        return kubectl("apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f", "-", stdin=text)

    wait_until(lambda: kubectl("get", "--raw=/readyz").returncode == 0, "the API server", timeout=200)
    kubectl("label", "namespace", "default", "pod-security.kubernetes.io/warn=restricted").succeeds()
    manifests = [path.read_text() for path in sorted((DEPLOY / "kubernetes").rglob("*.yaml"))]
    for text in [host.run(DEPLOY / "kubernetes/secret.sh").succeeds().stdout, *manifests]:
        assert dry_run(text).succeeds().stdout.count("(server dry run)") == len(list(yaml.safe_load_all(text)))
    dry_run((DEPLOY / "kubernetes/job.yaml").read_text().replace("Indexed", "Numbered")).fails("completionMode")
    api_server.kill()
    etcd.kill()


def test_the_azure_task_runs_on_hosts_that_share_no_files(cluster):
    """The test does what Batch documents: the coordination command on every node, then the task's on the first."""
    task = json.loads((DEPLOY / "azure-batch/task.json").read_text())
    hosts = cluster.hosts(2)
    env = {each["name"]: each["value"] for each in task["environmentSettings"]}
    env.update(OCEAN_KEY=f"{'a' * 16}/{'b' * 32}", AZ_BATCH_JOB_ID="job", AZ_BATCH_TASK_ID=task["id"], RDV_URI=None)
    env.update(AZ_BATCH_HOST_LIST=",".join(host.address for host in hosts))
    env.update(AZ_BATCH_MASTER_NODE=f"{hosts[1].address}:6000")

    def run(host, command_line):
        is_primary = {"AZ_BATCH_IS_CURRENT_NODE_MASTER": str(host is hosts[1]).lower()}
        return host.run("env", "--chdir=/tmp/wd", *shlex.split(command_line), env={**env, **is_primary}).succeeds()

    for host in hosts:
        host.run("sh", "-c", 'mkdir /tmp/wd && cp "$0" /tmp', DEPLOY / "azure-batch/node.sh").succeeds()
    solver = f'#!/bin/sh\nhostname >>"{cluster.folder}/ran"\n'
    hosts[1].run("install", "-D", "/dev/stdin", "/tmp/wd/case/solver", stdin=solver).succeeds()
    for host in hosts:
        run(host, task["multiInstanceSettings"]["coordinationCommandLine"])
    run(hosts[1], task["commandLine"])
    assert sorted((cluster.folder / "ran").read_text().split()) == ["node1", "node1", "node2", "node2"]


def test_the_systemd_unit_is_valid_and_its_commands_serve(cluster):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd is not installed")
    unit = DEPLOY / "systemd/rdv-server.service"
    (cluster.folder / ".local").mkdir()
    (cluster.folder / ".local/bin").symlink_to(BUILD / "bin")
    env = {"XDG_RUNTIME_DIR": cluster.folder}
    assert not cluster.head.run("systemd-analyze", "--user", "--man=no", "verify", unit, env=env).succeeds().stderr
    text = unit.read_text().replace("%h", str(cluster.folder))
    env = dict(re.findall(r"^Environment=(\w+)=(.*)", text, re.MULTILINE))
    for line in re.findall(r"^ExecStart\w*=(.*)", text, re.MULTILINE):
        cluster.head.run(*line.split(), env=env).succeeds()
    cluster.rdv("stop", "--uri", ".rdv/uri").succeeds()
