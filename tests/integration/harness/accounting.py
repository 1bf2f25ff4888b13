"""A real Slurm with slurmdbd and MariaDB, as Debian 12 and Debian 13 have them."""

import contextlib
import subprocess
from collections.abc import Iterator, Sequence

from .cluster import Cluster
from .guests import require_tool
from .paths import MPI_DIR
from .process import wait_until
from .schedulers import Slurm, schedulers_mounted

# The folders to lay over /usr. roots/slurm is a whole Debian 13, on whose libraries Debian 12's programs run too.
# Both get Debian 12's MariaDB, because slurmdbd's first query fails with Debian 13's client library, 3.4.10.
RELEASES = {"22.05": ("mariadb", "accounting", "servers"), "24.11": ("mariadb", "roots/slurm")}

_SLURM_SETTINGS = (
    "AccountingStorageType=accounting_storage/slurmdbd",
    "AccountingStorageHost=head",
    "AccountingStorageEnforce=associations,limits,qos",
)

_SLURMDBD_CONF = """\
DbdHost=head
SlurmUser=root
PidFile={state}/slurmdbd.pid
LogFile={state}/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""


@contextlib.contextmanager
def release_mounted(release: str) -> Iterator[None]:
    for folder in RELEASES[release]:
        require_tool(folder)
    with schedulers_mounted([MPI_DIR / folder for folder in RELEASES[release]]):
        # The machine may have plugins of its own Slurm, about which another release's commands complain.
        root = MPI_DIR / "roots/slurm"
        for plugins in root.glob("usr/lib/*/slurm-wlm") if release == "24.11" else ():
            subprocess.run(["mount", "--bind", plugins, f"/{plugins.relative_to(root)}"], check=True)
        yield


class AccountingSlurm(Slurm):
    """Root's jobs run in the account root, with the QOS normal. Neither has a cap at first."""

    daemons = (*Slurm.daemons, "slurmdbd", "mariadbd")

    def __init__(self, cluster: Cluster, settings: Sequence[str] = ()) -> None:
        super().__init__(cluster, settings=[*_SLURM_SETTINGS, *settings])

    def cap(self, entity: str, name: str, setting: str) -> None:
        """Returns once the controller knows the cap. Call it once in a test."""
        # The controller shows a QOS's caps only for users who have had a job, so a priority marks the change.
        self.ask("sacctmgr", "--immediate", "modify", entity, name, "set", setting, "Priority=77")
        wait_until(lambda: "Priority=77" in self.ask("scontrol", "show", "assoc_mgr"), "the controller to get the cap")

    def _prepare(self) -> None:
        # Slurm 24.11 would ask systemd for a control group. Slurm 22.05 does not know this value.
        if not self.ask("slurmd", "-V").split()[-1].startswith("22."):
            (self.state / "cgroup.conf").write_text("CgroupPlugin=disabled\n")
        self._start_database()
        conf = self.state / "slurmdbd.conf"
        conf.write_text(_SLURMDBD_CONF.format(state=self.state))
        conf.chmod(0o600)
        self.ask("slurmdbd")
        wait_until(lambda: self.cluster.head.run("sacctmgr", "-n", "show", "cluster").returncode == 0, "slurmdbd")
        self.ask("sacctmgr", "--immediate", "add", "cluster", "test")

    def _start_database(self) -> None:
        # At its start MariaDB removes every temporary table that it finds, also those of another test's server.
        options = ["--no-defaults", "--user=root", f"--datadir={self.state}/database", f"--tmpdir={self.state}"]
        options += ["--innodb-log-file-size=8M", "--innodb-flush-method=nosync", "--innodb-use-native-aio=0"]
        self.ask("mariadb-install-db", *options)
        options += ["--socket=/run/mariadb.socket", "--bind-address=127.0.0.1", "--skip-grant-tables"]
        self.cluster.head.start("mariadbd", *options).wait_for("ready for connections")
