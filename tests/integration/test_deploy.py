"""The files in deploy/, as far as they can be run here."""

import re
import shutil

import pytest
import yaml
from harness import BUILD, SOURCE, wait_until
from harness.paths import MPI_DIR

DEPLOY = SOURCE / "deploy"
KUBERNETES = MPI_DIR / "kubernetes/bin"

pytestmark = pytest.mark.needs_hosts


@pytest.mark.long
@pytest.mark.timeout(300)
def test_a_real_api_server_accepts_the_manifests(cluster):
    if not (KUBERNETES / "kube-apiserver").exists():
        pytest.skip("Kubernetes is not installed under RDV_TEST_MPI_DIR; docs/testing.md says how")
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
