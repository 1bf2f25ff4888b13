"""Samples, and the lines that show their medians, ratios and targets."""

import statistics
from dataclasses import dataclass, field


@dataclass
class Figure:
    label: str
    unit: str
    samples: list[float] = field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    def show(self) -> "Figure":
        if not self.samples:
            _line(self.label, "absent", "")
        else:
            spread = f"{number(min(self.samples))} to {number(max(self.samples))} in {len(self.samples)} runs"
            _line(self.label, f"{number(self.median)} {self.unit}", spread if len(self.samples) > 1 else "")
        return self


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def heading(text: str) -> None:
    print(f"\n{text}", flush=True)


def show_target(label: str, value: float, limit: float | None, unit: str = "") -> None:
    verdict = "" if limit is None else f"at most {number(limit)}: {'met' if value <= limit else 'MISSED'}"
    _line(label, f"{number(value)} {unit}", verdict)


def show_ratio(label: str, own: Figure, peers: list[Figure], limit: float | None = None) -> None:
    """Against the best of the peers that are there."""
    medians = [peer.median for peer in peers if peer.samples]
    if not medians or min(medians) == 0:
        _line(label, "unknown", "nothing to compare with")
    else:
        partly = "" if len(medians) == len(peers) else " (one absent)"
        show_target(label + partly, own.median / min(medians), limit)


def _line(label: str, value: str, remark: str) -> None:
    print(f"  {label:<61} {value:<12} {remark}".rstrip(), flush=True)
