"""The earlier releases, as far as scripts/freeze-release has kept them in frozen/."""

from dataclasses import dataclass
from pathlib import Path

import pytest
from harness.paths import FROZEN


@dataclass(frozen=True)
class Release:
    number: int

    @property
    def folder(self) -> Path:
        return FROZEN / str(self.number)

    @property
    def include(self) -> Path:
        return self.folder / "include"

    def program(self, name: str) -> Path:
        """The source of one of this release's examples or test programs."""
        return self.folder / "programs" / name

    def text(self, name: str) -> str:
        return (self.folder / name).read_text()

    def lines(self, name: str) -> set[str]:
        lines = set(self.text(name).splitlines())
        assert lines, f"{self.folder / name} is empty"
        return lines

    def lacking(self, name: str, today: set[str]) -> list[str]:
        """The lines of a frozen file that are not true today."""
        return sorted(self.lines(name) - today)


RELEASES = [
    Release(int(line.split()[0]))
    for line in Path(__file__).with_name("releases.txt").read_text().splitlines()
    if line[:1].isdigit()
]

on_releases = pytest.mark.parametrize("release", RELEASES, ids=lambda release: f"release{release.number}")
