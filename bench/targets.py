"""The project's targets for speed, each beside what a run measured."""

import operator
from collections.abc import Iterator, Sequence
from itertools import product

from bench.link import NEAR, OWN, Shape
from bench.results import Point, Results
from bench.systems import CONDA, LOCAL, NEEDS, OVER_KRB5P, OVER_SSHFS, RCLONE

OURS, KRB5P, SYS = "rtnfs", "krb5p", "sys"
BARE_TCP, LIBNFS, GSS_WRAP = "bare TCP", "libnfs", "gss_wrap"
DEBIAN_PEERS = (OVER_SSHFS, OVER_KRB5P, RCLONE)
PEERS = (*DEBIAN_PEERS, *(peer + CONDA for peer in DEBIAN_PEERS))
STREAMS = ("sequential write", "sequential read")
JUDGED_LINKS = (NEAR, OWN, Shape().name)  # no target is set for another link
TESTS = {"≥": operator.ge, "≤": operator.le, ">": operator.gt, "<": operator.lt}

Figure = float | None
Row = tuple[str, Figure, str, float]  # the work, what was measured, and how it should compare


def number(value: float) -> str:
    """Give about three significant digits, and no exponent."""
    size = abs(value)
    return f"{value:,.{0 if size >= 100 else 1 if size >= 10 else 2 if size >= 0.1 else 3}f}"


def rank(system: str) -> tuple[int, str]:
    return (list(NEEDS).index(system) if system in NEEDS else len(NEEDS)), system


def _ratio(top: Figure, bottom: Figure) -> Figure:
    return top / bottom if top is not None and bottom else None


def _least(figures: Sequence[Figure]) -> Figure:
    """A figure over several needs all of them."""
    known = [figure for figure in figures if figure is not None]
    return min(known) if known and len(known) == len(figures) else None


def _most(figures: Sequence[Figure]) -> Figure:
    known = [figure for figure in figures if figure is not None]
    return max(known) if known and len(known) == len(figures) else None


class _Judge:
    def __init__(self, results: Results) -> None:
        self._results = results

    def _get(self, part: str, work: str, figure: str = "mb_per_s", system: str = OURS) -> Figure:
        points = [p for p in self._results.points(part, work) if p.link in JUDGED_LINKS]
        return self._results.median(points[0], system, figure) if points else None

    def _against(self, system: str, part: str, work: str, figure: str = "mb_per_s") -> Figure:
        return _ratio(self._get(part, work, figure), self._get(part, work, figure, system))

    def _peak(self, *parts: str) -> Figure:
        points = [point for part in parts for point in self._results.points(part)]
        return _most([v for p in points for v in self._results.values(p, OURS, "peak_mib")])

    def streams(self) -> Iterator[Row]:
        for work in STREAMS:
            title = work.capitalize()
            yield f"{title}, times krb5p", self._against(KRB5P, "stream", work), "≥", 6
            leads = {peer: self._against(peer, "stream", work) for peer in PEERS}
            peers = _least([lead for peer, lead in leads.items() if lead or peer in DEBIAN_PEERS])
            yield f"{title}, times the best other encrypted peer", peers, "≥", 2
            yield f"{title}, times sys", self._against(SYS, "stream", work), "≥", 0.6
            cpu = self._against(KRB5P, "stream", work, "server_cpu_s")
            yield f"{title}, server CPU, times krb5p's", cpu, "≤", 1 / 6
        libnfs = self._get("references", "cat", system=LIBNFS)
        share = _ratio(self._get("stream", "sequential read"), libnfs)
        yield "Sequential read, times libnfs with no security", share, "≥", 0.85

    def baseline(self) -> Iterator[Row]:
        ours, theirs = (self._get("references", "cat", system=name) for name in (SYS, LIBNFS))
        yield "The sys baseline's reads, times libnfs", _ratio(ours, theirs), "≥", 1

    def many_processes(self) -> Iterator[Row]:
        def speed(point: Point, system: str = OURS) -> Figure:
            return self._results.median(point, system, "mb_per_s")

        for direction, part in product(("write", "read"), ("one-client", "six-clients")):
            points = [p for p in self._results.points(part) if p.work.endswith(direction)]
            worst = _least([_ratio(speed(point), speed(point, KRB5P)) for point in points])
            title = f"{direction.capitalize()}s on {part.replace('-', ' ')}"
            yield f"{title}, the worst point, times krb5p", worst, ">", 1
        everywhere = self._results.points("one-client") + self._results.points("six-clients")
        crowded = [point for point in everywhere if (point.clients, point.processes) == (6, 96)]
        shares = [
            _ratio(speed(point), _most([speed(p) for p in everywhere if p.work == point.work]))
            for point in crowded
        ]
        yield "96 processes, times the best at any count, worst work", _least(shares), "≥", 0.85
        slowest = _least([self._results.median(p, OURS, "slowest_client") for p in crowded])
        yield "96 processes, slowest client, times the mean, worst work", slowest, "≥", 0.5

    def small_requests(self) -> Iterator[Row]:
        for work, bound in (("4 KiB random read", 1), ("4 KiB random write", 0.7)):
            yield f"{work}, times krb5p", self._against(KRB5P, "random", work, "per_s"), "≥", bound

    def far(self) -> Iterator[Row]:
        for work in STREAMS:
            tcp, near = self._get("far-stream", work, system=BARE_TCP), self._get("stream", work)
            goal = min(3 * tcp, 0.8 * near) if tcp and near else None
            title = (
                f"{work.capitalize()} at 40 ms, times the lesser of 3 x bare TCP and 0.8 x loopback"
            )
            yield title, _ratio(self._get("far-stream", work), goal), "≥", 1

    def small_files(self) -> Iterator[Row]:
        for part, work, bound in (
            ("far-tree", "untar", 0.1),
            ("far-tree", "rm -r", 0.1),
            ("far-tree", "grep -r", 0.1),
            ("far-tree", "warm grep -r", 0.03),
            ("far-project", "warm git status", 0.03),
        ):
            delays, files = (self._get(part, work, f) for f in ("delays", "operations"))
            size = f"over {files:,.0f} files" if files else ""
            yield (
                f"{work} at 40 ms, delays per file {size}".strip(),
                _ratio(delays, files),
                "≤",
                bound,
            )
        pace = self._against(LOCAL, "far-tree", "untar", "per_s")
        yield f"untar at 40 ms, times the pace of {LOCAL}", pace, "≥", 0.5
        for part, work in (
            ("far-project", "git clone"),
            ("far-project", "git checkout"),
            ("far-project", "make"),
            ("far-venv", "python3 -m venv"),
        ):
            times = self._against(LOCAL, part, work, "seconds")
            yield f"{work} at 40 ms, times the time of {LOCAL}", times, "≤", 3
        for work, bound in (("untar", 1), ("rm -r", 1), ("ls -lR", 0.4)):
            pace = self._against(SYS, "tree", work, "per_s")
            yield f"{work} on loopback, times sys", pace, "≥", bound
        for state, figure, bound in (("idle", "delays", 4), ("in mid-burst", "seconds", 3)):
            first = self._get("far-recall", f"stat, holder {state}", figure)
            yield (
                f"Another mount's first call at 40 ms, holder {state}, {figure}",
                first,
                "≤",
                bound,
            )
        far = ("far-tree", "far-project", "far-venv", "far-sharing", "far-recall")
        yield "Small files, the daemon's peak, MiB", self._peak("tree", "sharing", *far), "<", 300

    def growth(self) -> Iterator[Row]:
        for place, work, figure in (
            ("on disk", STREAMS[0], "disk_bytes"),
            ("on the wire, writing", STREAMS[0], "wire_bytes"),
            ("on the wire, reading", STREAMS[1], "wire_bytes"),
        ):
            times = _ratio(self._get("stream", work, figure), self._get("stream", work, "bytes"))
            yield f"Growth {place}, %", None if times is None else 100 * (times - 1), "≤", 2

    def tenfold(self) -> Iterator[Row]:
        def slowdown(work: str) -> Figure:
            points = sorted(self._results.points("tenfold", work), key=lambda point: point.amount)
            times = [self._results.median(point, OURS, "seconds") for point in points]
            return _ratio(times[1], times[0]) if len(times) == 2 else None

        for what, works in (
            ("size", STREAMS),
            ("files", ("untar", "ls -lR", "git status", "rm -r")),
        ):
            worst = _most([slowdown(work) for work in works])
            yield f"Ten times the {what}, times the time, worst work", worst, "≤", 12
        peak = self._peak("tenfold")
        yield "Ten times the size or files, the daemon's peak, MiB", peak, "<", 300


def judge(results: Results) -> list[list[str]]:
    """Give a row for each target, or none at all if the run measured none."""
    of = _Judge(results)
    rows = [*of.streams(), *of.many_processes(), *of.small_requests(), *of.far(), *of.growth()]
    rows += [*of.small_files(), *of.tenfold(), *of.baseline()]
    if all(figure is None for _, figure, _, _ in rows):
        return []
    return [
        [work, f"{test} {bound:.3g}", "not run", ""]
        if figure is None
        else [
            work,
            f"{test} {bound:.3g}",
            number(figure),
            "yes" if TESTS[test](figure, bound) else "NO",
        ]
        for work, figure, test, bound in rows
    ]
