"""The simulated hosts' payload: what the ranks of a real Open MPI job publish, moved to other hosts."""

import functools
import ipaddress
import random
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness import MPIS, Host
from setting import HERE, PATIENCE, Setting

_FIRST_ADDRESS = ipaddress.IPv4Address("10.20.0.1")


@dataclass(frozen=True)
class Capture:
    """One host's values: for each key, those of the ranks that give one."""

    address: bytes
    values: dict[str, dict[int, bytes]]

    def moved_to(self, address: bytes) -> dict[str, list[bytes]]:
        return {
            key: sorted(value.replace(self.address, address) for value in values.values())
            for key, values in self.values.items()
        }

    def for_hosts(self, hosts: int) -> bytes:
        """For each host, the size and the bytes of its ranks' records: the rank, a key and a value each."""
        ranks = max(len(values) for values in self.values.values())
        chance = random.Random(0)
        output = bytearray()
        for host in range(hosts):
            records = bytearray()
            for key, values in self.moved_to((_FIRST_ADDRESS + host).packed).items():
                chance.shuffle(values)  # A host's ranks race for their ports.
                for rank, value in zip(sorted(self.values[key]), values, strict=True):
                    records += struct.pack("<I", host * ranks + rank) + key.encode() + b"\0" + value
            output += struct.pack("=I", len(records)) + records
        return bytes(output)


@functools.cache
def captured(setting: Setting, ranks: int) -> Capture:
    """Runs the job on two hosts, to see that they differ in no other way than the simulated ones do."""
    with setting.cluster() as cluster:
        first, second = (_capture_on(host, ranks, cluster.folder) for host in cluster.hosts(2))
    assert first.moved_to(second.address) == second.moved_to(second.address), "endpoints vary in an unknown way"
    assert first.moved_to(second.address) != first.moved_to(first.address), "the endpoints hold no address"
    return first


def _capture_on(host: Host, ranks: int, folder: Path) -> Capture:
    pmix = subprocess.run(["pkg-config", "--cflags", "pmix"], capture_output=True, text=True, check=True).stdout
    mpi = MPIS["openmpi4"]
    program = mpi.compile(HERE / "programs/endpoints.c", "-rdynamic", *pmix.split(), rdv=False)
    values: dict[str, dict[int, bytes]] = {}
    mpi.start(host, program, ranks=ranks).succeeds(PATIENCE)
    for rank in range(ranks):
        file = folder / f"endpoints.{rank}"
        for key, digits in map(str.split, file.read_text().splitlines()):
            values.setdefault(key, {})[rank] = bytes.fromhex(digits)
        file.unlink()
    return Capture(ipaddress.IPv4Address(host.address).packed, values)
