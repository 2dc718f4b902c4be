"""The results as plots: means, with their 95% confidence intervals as error bars."""

from pathlib import Path
from statistics import mean
from typing import Any

import matplotlib  # type: ignore[import]
from matplotlib.figure import Figure  # type: ignore[import]

from bench.results import Point, Results, distinct, half_interval
from bench.systems import CONDA
from bench.targets import number, rank

# Okabe and Ito's colours, which stay apart for the colour-blind, in the order of targets.rank.
COLOURS = ("#0072B2", "#D55E00", "#777777", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#F0E442")
MARKERS = "os^vDP*X"
PANELS_IN_A_ROW = 4
STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "rtnfs",
}

# Each plot of bars has rows of panels for each of its parts.
BARS = {
    "stream": (("stream",), "mb_per_s", "MB/s"),
    "far-stream": (("far-stream",), "mb_per_s", "MB/s"),
    "random": (("random", "far-random"), "per_s", "requests a second"),
    "tree": (("tree", "far-tree"), "per_s", "files a second"),
    "postmark": (("postmark", "far-postmark"), "per_s", "transactions a second"),
}
CURVES = {
    "write-one-client": (("one-client",), "write"),
    "write-many-clients": (("six-clients", "all-clients"), "write"),
    "read-one-client": (("one-client",), "read"),
    "read-many-clients": (("six-clients", "all-clients"), "read"),
}


def _systems(results: Results, points: list[Point]) -> list[str]:
    return sorted({s.system for s in results.samples if s.point in points}, key=rank)


def _look(system: str) -> int:
    """Choose a colour and a marker. A peer from conda-forge shares those of Debian's."""
    return min(rank(system.removesuffix(CONDA))[0], len(COLOURS) - 1)


def _bars(axes: Any, results: Results, point: Point, systems: list[str], figure: str) -> None:
    for row, system in enumerate(systems):
        values = results.values(point, system, figure)
        middle, half = (mean(values), half_interval(values) or 0) if values else (0, 0)
        if values:
            axes.barh(row, middle, xerr=half or None, color=COLOURS[_look(system)], capsize=2)
        label = number(middle) if values else "not run"
        axes.annotate(label, (middle + half, row), (3, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(systems)), systems)
    axes.set_ylim(len(systems) - 0.4, -0.6)
    axes.set_xlim(0, axes.get_xlim()[1] * 1.2)
    axes.locator_params(axis="x", nbins=4)
    axes.set_title(f"{point.work}, {point.link}")


def _bar_plot(results: Results, parts: tuple[str, ...], figure: str, unit: str) -> Any:
    rows = [points for part in parts if (points := results.points(part))]
    if not rows:
        return None
    if all(len(points) == 1 for points in rows):
        rows = [[points[0] for points in rows]]
    systems = _systems(results, [point for row in rows for point in row]) + list(results.not_run)
    rows = [r[n : n + PANELS_IN_A_ROW] for r in rows for n in range(0, len(r), PANELS_IN_A_ROW)]
    height = len(rows) * (0.9 + 0.25 * len(systems))
    plot = Figure(figsize=(9, height), layout="constrained")
    grid = plot.subplots(len(rows), max(map(len, rows)), sharey=True, squeeze=False)
    for panels, points in zip(grid, rows, strict=True):
        for axes, point in zip(panels, points, strict=False):
            _bars(axes, results, point, systems, figure)
            axes.set_xlabel(unit)
        for axes in panels[len(points) :]:
            axes.set_axis_off()
    return plot


def _curves(axes: Any, results: Results, points: list[Point]) -> None:
    for system in _systems(results, points):
        runs = {p.processes: v for p in points if (v := results.values(p, system, "mb_per_s"))}
        axes.errorbar(
            list(runs),
            [mean(values) for values in runs.values()],
            [half_interval(values) or 0 for values in runs.values()],
            label=system,
            color=COLOURS[_look(system)],
            marker=MARKERS[_look(system)],
            linestyle="--" if system.endswith(CONDA) else "-",
            markersize=4,
            elinewidth=0.7,
            capsize=2,
        )
    counts = [point.processes for point in points]
    axes.set_xscale("log")
    axes.set_xticks(counts, list(map(str, counts)))
    axes.minorticks_off()
    clients = "one client" if points[0].clients == 1 else f"{points[0].clients} clients"
    axes.set(title=points[0].work, xlabel=f"processes on {clients}")


def _curve_plot(results: Results, parts: tuple[str, ...], direction: str) -> Any:
    points = [p for part in parts for p in results.points(part) if p.work.endswith(direction)]
    if not points:
        return None
    works = distinct(point.work for point in points)
    plot = Figure(figsize=(9, 3.2), layout="constrained")
    [panels] = plot.subplots(1, len(works), sharey=True, squeeze=False)
    for axes, work in zip(panels, works, strict=True):
        _curves(axes, results, [point for point in points if point.work == work])
    panels[0].set(ylabel="MB/s", ylim=(0, None))
    panels[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return plot


def draw(results: Results, folder: Path) -> None:
    """Write an SVG file for each plot that has data. The same results give the same bytes."""
    with matplotlib.rc_context(STYLE):
        plots = {name: _bar_plot(results, *how) for name, how in BARS.items()}
        plots |= {name: _curve_plot(results, *how) for name, how in CURVES.items()}
        for name, plot in plots.items():
            if plot:
                plot.savefig(folder / f"{name}.svg", metadata={"Date": None, "Creator": None})
