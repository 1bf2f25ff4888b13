"""Samples, and the lines and pictures that show them."""

import statistics
import subprocess
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Figure:
    label: str
    unit: str
    samples: list[float] = field(default_factory=list)
    # Runs that hung or failed, and so gave no sample.
    failures: int = 0

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    def show(self) -> "Figure":
        remarks = [f"{self.failures} hung or failed"] if self.failures else []
        if len(self.samples) > 1:
            remarks.insert(0, f"{number(min(self.samples))} to {number(max(self.samples))} in {len(self.samples)} runs")
        _line(self.label, f"{number(self.median)} {self.unit}" if self.samples else "absent", "; ".join(remarks))
        return self


def save_plot(file: Path, script: list[str]) -> None:
    """Saves what gnuplot makes of the lines of `script`."""
    drawn = subprocess.run(["gnuplot"], input="\n".join(script).encode(), stdout=subprocess.PIPE, check=True)
    file.write_bytes(drawn.stdout)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def heading(text: str) -> None:
    print(f"\n{text}", flush=True)


def show_value(label: str, value: float, unit: str = "") -> None:
    _line(label, f"{number(value)} {unit}", "")


def show_ratio(label: str, own: Figure, peers: list[Figure]) -> None:
    """Against the best of the peers that are there."""
    medians = [peer.median for peer in peers if peer.samples]
    if not medians or min(medians) == 0:
        _line(label, "unknown", "nothing to compare with")
    else:
        partly = "" if len(medians) == len(peers) else " (one absent)"
        show_value(label + partly, own.median / min(medians))


def _line(label: str, value: str, remark: str) -> None:
    print(f"  {label:<61} {value:<12} {remark}".rstrip(), flush=True)
