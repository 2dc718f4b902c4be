"""The results as tables, for a terminal or in Markdown."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bench import targets
from bench.results import Figures, Point, Results, Sample, distinct, half_interval
from bench.targets import number
from bench.workloads import GIB, MIB

NOT_RUN = "not run"
BY_PROCESSES = ("one-client", "six-clients", "all-clients")

Column = Callable[[Figures], float]

STREAM_COLUMNS: dict[str, Column] = {
    "Client CPU s/GiB": lambda f: f["client_cpu_s"] * GIB / f["bytes"],
    "Server CPU s/GiB": lambda f: f["server_cpu_s"] * GIB / f["bytes"],
    "Peak MiB": lambda f: f["peak_mib"],
    "Wire +%": lambda f: 100 * (f["wire_bytes"] / f["bytes"] - 1),
    "Disk +%": lambda f: 100 * (f["disk_bytes"] / f["bytes"] - 1),
}
OPERATION_COLUMNS: dict[str, Column] = {
    "Count": lambda f: f["operations"],
    "Seconds": lambda f: f["seconds"],
    "Delays each": lambda f: f["delays"] / f["operations"],
    "Round trips each": lambda f: f["round_trips"] / f["operations"],
    "p50 ms": lambda f: f["p50_ms"],
    "p99 ms": lambda f: f["p99_ms"],
    "p99.9 ms": lambda f: f["p999_ms"],
    "Client CPU ms each": lambda f: 1000 * f["client_cpu_s"] / f["operations"],
    "Server CPU ms each": lambda f: 1000 * f["server_cpu_s"] / f["operations"],
    "Wire KiB each": lambda f: f["wire_bytes"] / 1024 / f["operations"],
    "Peak MiB": lambda f: f["peak_mib"],
}


@dataclass(frozen=True)
class Table:
    title: str
    rows: list[list[str]]  # the first has the headings
    labels: int = 2  # so many columns hold text, and the rest numbers

    def render(self, *, markdown: bool) -> str:
        """Leave out the columns that have nothing in them."""
        columns = [column for column in zip(*self.rows, strict=True) if any(column[1:])]
        if markdown:
            rule = ["---" if n < self.labels else "--:" for n in range(len(columns))]
            head, *body = zip(*columns, strict=True)
            lines = [f"| {' | '.join(row)} |" for row in (head, rule, *body)]
            return "\n".join([f"### {self.title}\n", *lines])
        padded = [
            [(c.ljust if n < self.labels else c.rjust)(max(map(len, column))) for c in column]
            for n, column in enumerate(columns)
        ]
        return "\n".join([self.title, *("  ".join(r).rstrip() for r in zip(*padded, strict=True))])


def _speed_of(figures: Figures) -> str:
    return "per_s" if "per_s" in figures else "mb_per_s"


def _label(point: Point, figures: Figures) -> str:
    return f"{point.work}, {point.amount // MIB} MiB" if "bytes" in figures else point.work


def progress(sample: Sample) -> str:
    point, figures = sample.point, sample.figures
    unit = "a second" if "per_s" in figures else "MB/s"
    line = f"{point.work} on {sample.system}: {number(figures[_speed_of(figures)])} {unit}"
    if point.processes > 1:
        line += f", {point.processes} processes"
    if "delays" in figures:
        line += f", {number(figures['delays'] / figures['operations'])} delays each"
    if "round_trips" in figures and "operations" in figures:
        line += f", {figures['round_trips'] / figures['operations']:.2f} round trips each"
    return line


def _cell(column: Column, runs: Sequence[Figures]) -> str:
    try:
        return number(statistics.median(map(column, runs)))
    except KeyError:
        return ""


def _interval(values: Sequence[float]) -> str:
    half = half_interval(values)
    return "" if half is None else f"±{number(half)}"


def _systems(results: Results, part: str) -> list[str]:
    """Keep one order throughout, although the systems take turns to go first."""
    present = {sample.system for sample in results.samples if sample.point.part == part}
    return sorted(present, key=targets.rank)


def _detail(results: Results, part: str) -> list[Table]:
    tables = []
    for speed, unit, columns in (
        ("mb_per_s", "MB/s", STREAM_COLUMNS),
        ("per_s", "Per second", OPERATION_COLUMNS),
    ):
        rows = [["Work", "System", "Runs", unit, "95%", "x krb5p", *columns]]
        for point in results.points(part):
            base, label = results.median(point, "krb5p", speed), ""
            for system in _systems(results, part):
                runs = [
                    s.figures for s in results.samples if (s.point, s.system) == (point, system)
                ]
                if not runs or _speed_of(runs[0]) != speed:
                    continue
                values = results.values(point, system, speed)
                middle = statistics.median(values)
                row = ["" if label else (label := _label(point, runs[0])), system, str(len(runs))]
                row += [number(middle), _interval(values), f"{middle / base:.2f}" if base else ""]
                rows.append(row + [_cell(column, runs) for column in columns.values()])
            if label and base:
                rows += [
                    ["", name, "", NOT_RUN, *[""] * (len(columns) + 2)] for name in results.not_run
                ]
        if len(rows) > 1:
            tables.append(Table(f"{part}, {results.points(part)[0].link}", rows))
    return tables


def _by_processes(results: Results, part: str) -> Table:
    def cell(point: Point, system: str) -> str:
        values = results.values(point, system, "mb_per_s")
        if not values:
            return NOT_RUN if system in results.not_run else ""
        return f"{number(statistics.median(values))} {_interval(values)}".strip()

    systems = _systems(results, part) + list(results.not_run)
    rows = [["Work", "Processes", *systems]]
    points = results.points(part)
    for work in distinct(point.work for point in points):
        for point in results.points(part, work):
            rows.append([work, str(point.processes), *(cell(point, name) for name in systems)])
    title = f"{part}, {points[0].link}: MB/s for {points[0].amount // MIB} MiB in all"
    return Table(title, rows, labels=1)


def render(results: Results, *, markdown: bool) -> str:
    tables = []
    for part in distinct(sample.point.part for sample in results.samples):
        tables += [_by_processes(results, part)] if part in BY_PROCESSES else _detail(results, part)
    if verdicts := targets.judge(results):
        tables.append(Table("Targets", [["Work", "Target", "Measured", "Met"], *verdicts], 4))
    machines = {f"Host {host}": machine for host, machine in results.hosts.items()}
    notes = ["Medians, and the 95% confidence interval of the mean."]
    for title, machine in (machines or {"Machine": results.machine}).items():
        notes += [f"{title}: {', '.join(f'{name} {value}' for name, value in machine.items())}."]
    notes += [f"{name} used {version}." for name, version in results.versions.items()]
    notes += [f"{name} was not run: {why}." for name, why in results.not_run.items()]
    notes += [f"FAILED: {failure}" for failure in results.failures]
    notes += [] if results.complete else ["The run did not finish."]
    return "\n\n".join([*(table.render(markdown=markdown) for table in tables), "\n".join(notes)])
