"""The benchmark's results, and its two tables."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from measure.command_line import Table

TESSERA = "Tessera int8"


@dataclass(frozen=True)
class Result:
    setting: str
    rate: float
    lone_ms: float | None
    agreement: float | None
    peak_mb: float


@dataclass
class Row:
    name: str
    unit: str
    inputs: int
    limit: float | None = None  # The highest rate that the hardware allows the textbook model.
    client_share: float | None = None  # Of all the cores' time, while Tessera was timed.
    results: dict[str, Result] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)  # With the reason.

    def peers(self) -> dict[str, Result]:
        return {title: result for title, result in self.results.items() if title != TESSERA}


def show(value: float | None, form: str, suffix: str = "") -> str:
    return "" if value is None else f"{value:{form}}{suffix}"


def figure(value: float | None) -> str:
    return show(value, ".0f" if value and value >= 99.95 else "#.3g").rstrip(".")


def share(part: float | None, whole: float | None) -> float | None:
    return part / whole if part and whole else None


class Details:
    """A line for each system, fastest first."""

    def __init__(self) -> None:
        columns = {"Workload": 10, "System": 19, "Streams x threads, batch": 34, "Rate": 17}
        self.table = Table(columns | {"Of limit": 0, "Lone ms": 0, "Agreement": 0, "Peak MB": 0})

    def add(self, row: Row) -> None:
        for title, result in sorted(row.results.items(), key=lambda item: -item[1].rate):
            cells = [row.name, title, result.setting, f"{figure(result.rate)} {row.unit}/s"]
            cells += [show(share(result.rate, row.limit), ".0%"), figure(result.lone_ms)]
            self.table.add([*cells, show(result.agreement, ".1%"), f"{result.peak_mb:.0f}"])
        for title in row.missing:
            self.table.add([row.name, title, "MISSING", "", "", "", "", ""])


def print_summary(rows: Sequence[Row]) -> None:
    columns = {"Workload": 23, "Tessera": 0, "Best peer": 25, "Speed-up": 0, "Lone speed-up": 0}
    table = Table(columns | {"Limit": 5, "Of limit": 0, "Client's CPU": 0})
    speed_ups = []
    for row in rows:
        ours, peers = row.results.get(TESSERA), row.peers()
        rate, lone = (ours.rate, ours.lone_ms) if ours else (None, None)
        best_rate, best = max(((r.rate, title) for title, r in peers.items()), default=(None, ""))
        best_lone = min((r.lone_ms for r in peers.values() if r.lone_ms), default=None)
        if speed_up := share(rate, best_rate):
            speed_ups.append(speed_up)
        cells = [f"{row.name}, {row.unit}/s", figure(rate), f"{figure(best_rate)} {best}"]
        cells += [show(speed_up, ".2f", "x"), show(share(best_lone, lone), ".2f", "x")]
        cells += [figure(row.limit), show(share(rate, row.limit), ".0%")]
        table.add([*cells, show(row.client_share, ".1%")])
    if speed_ups:
        mean = statistics.geometric_mean(speed_ups)
        print(f"\nGeometric mean of {len(speed_ups)} speed-ups over the best peer: {mean:.2f}x")
    for row in rows:
        for title, reason in row.missing.items():
            print(f"\nMISSING from {row.name}: {title} ({reason})")
