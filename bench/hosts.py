"""The work on the user's own clients: what each is told to do, and their figures added up."""

import io
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from statistics import mean
from zipfile import ZIP_DEFLATED, ZipFile

from bench import hosts_file, sharing, ssh
from bench.agent import SECRETS, TREE
from bench.link import OWN
from bench.options import Options
from bench.parts import BYTES_PER_TREE_FILE
from bench.processes import BenchError
from bench.results import Figures, Point, Results, Sample
from bench.session import record
from bench.sources import real_files
from bench.ssh import Agents, Order
from bench.streams import process_points
from bench.systems import Share
from bench.workloads import MIB, PERCENTILES

ADDED = ("bytes", "operations", "client_cpu_s")
WORST = ("seconds", "peak_mib", *PERCENTILES)
SPEEDS = {"mb_per_s": ("bytes", 1e6), "per_s": ("operations", 1)}  # and what they count


def combine(each: Sequence[tuple[Point, Figures]]) -> Sample:
    """Add up what the hosts did at the same time. The time is that of the slowest."""
    points, runs = [point for point, _ in each], [figures for _, figures in each]
    figures = {name: sum(run[name] for run in runs) for name in ADDED if name in runs[0]}
    figures |= {name: max(run[name] for run in runs) for name in WORST if name in runs[0]}
    for speed, (count, unit) in SPEEDS.items():
        if speed in runs[0]:
            figures[speed] = figures[count] / figures["seconds"] / unit
            speeds = [run[speed] for run in runs]
            figures["slowest_client"] = min(speeds) / mean(speeds)
    total = replace(
        points[0],
        amount=sum(point.amount for point in points),
        clients=sum(point.clients for point in points),
        processes=sum(point.processes for point in points),
    )
    return Sample(total, Share.name, figures)


def _together(agents: Agents, orders: Mapping[int, Order]) -> list[Sample]:
    steps = zip(*agents.ask(orders), strict=True)
    return [combine([(Point(**point), figures) for point, figures in step]) for step in steps]


def _everyone(agents: Agents, method: str, **arguments: object) -> dict[int, Order]:
    return dict.fromkeys(range(len(agents)), (method, arguments))


def _streams(agents: Agents, options: Options, part: str, hosts: int) -> Iterable[list[Sample]]:
    for point in process_points(part, options.size, 1, options.counts):
        order = ("many_streams", {"point": asdict(replace(point, link=OWN))})
        yield _together(agents, dict.fromkeys(range(hosts), order))


def _one_client(agents: Agents, options: Options, part: str) -> Iterable[list[Sample]]:
    return _streams(agents, options, part, 1)


def _all_clients(agents: Agents, options: Options, part: str) -> Iterable[list[Sample]]:
    is_repeat = len(agents) == 1 and "one-client" in options.parts
    return () if is_repeat else _streams(agents, options, part, len(agents))


def _random(agents: Agents, options: Options, part: str) -> Iterable[list[Sample]]:
    size = options.fraction(1, 8)
    yield _together(agents, _everyone(agents, "small_requests", part=part, size=size))


def _tree(agents: Agents, options: Options, part: str) -> Iterable[list[Sample]]:
    yield _together(agents, _everyone(agents, "source_tree", part=part))


def _sharing(agents: Agents, options: Options, part: str) -> Iterable[list[Sample]]:
    """The clients are dealt out to the hosts. The first host prepares, and the last checks."""
    hosts, samples = len(agents), []
    plan = sharing.Plan.of(options, options.clients or hosts, is_ours=False)
    common: dict[str, object] = {"plan": asdict(plan)}
    agents.ask({0: ("make_shared_folders", common)})
    for work, (_, _, folders) in plan.works().items():
        orders: dict[int, Order] = {}
        for host in range(min(hosts, len(folders))):
            clients = list(range(host, len(folders), hosts))
            orders[host] = "share_work", dict(common, part=part, work=work, clients=clients)
        samples += _together(agents, orders)
    agents.ask({hosts - 1: ("check_shared_folders", common)})
    yield samples


# Each gives its samples as they pass their checks, and needs these programs on the hosts.
PARTS: dict[str, tuple[Callable[[Agents, Options, str], Iterable[list[Sample]]], list[str]]] = {
    "one-client": (_one_client, ["fio"]),
    "all-clients": (_all_clients, ["fio"]),
    "random": (_random, ["fio"]),
    "tree": (_tree, ["git"]),
    "sharing": (_sharing, []),
}


def _archive(options: Options) -> bytes:
    """Pack this code, the secrets and the tree, so that every host works with the same."""
    packed = io.BytesIO()
    with ZipFile(packed, "w", ZIP_DEFLATED) as archive:
        for module in Path(__file__).parent.glob("*.py"):
            archive.writestr(f"bench/{module.name}", module.read_bytes())
        for option, path in options.access().items():
            archive.writestr(SECRETS + option, path.read_bytes())
        if options.tree and "tree" in options.parts:
            files = list(islice(real_files(options.tree), options.tree_files))
            if not files:
                raise BenchError(f"there are no files in {options.tree}; give another --tree")
            for name, content in files:
                # A zip archive's names are UTF-8, so other bytes are spelt out.
                archive.writestr(TREE + bytes(name).decode(errors="backslashreplace"), content)
    return packed.getvalue()


def _prepare(agents: Agents, options: Options) -> list[dict[str, str | int]]:
    """No host mounts anything until all have what they need."""
    programs = ["rtnfs"] if options.share else []
    programs += sorted({program for part in options.parts for program in PARTS[part][1]})
    where = {"parent": str(options.dir), "share": options.share, "at": options.at}
    machines = agents.ask(
        _everyone(agents, "prepare", programs=programs, options=options.mount_options, **where)
    )
    each = max(options.size, max(options.counts) * MIB) + options.tree_files * BYTES_PER_TREE_FILE
    agents.ask(_everyone(agents, "try_mount", bytes_needed=2 * each * len(agents)))
    if "tree" in options.parts:
        agents.ask(_everyone(agents, "make_tree", files=options.tree_files))
    return machines


def measure(options: Options, results: Results, path: Path) -> None:
    """The first failure ends the run, since the other hosts' figures would mean something else."""
    hosts = hosts_file.read(path)
    with ssh.agents(hosts, options.ssh_config, _archive(options)) as agents:
        results.hosts = dict(zip(map(str, hosts), _prepare(agents, options), strict=True))
        for number, part in enumerate(options.parts, 1):
            print(f"part {number} of {len(options.parts)}: {part}", file=sys.stderr)
            began = time.monotonic()
            for run in range(1, options.runs + 1):
                print(f"run {run} of {options.runs}", file=sys.stderr)
                for samples in PARTS[part][0](agents, options, part):
                    record(options, results, samples)
            results.part_seconds[part] = round(time.monotonic() - began, 1)
