"""The parts of a run, the most important first, and the size of each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from bench import references, streams, trees
from bench.link import Link
from bench.options import Options
from bench.processes import in_parallel
from bench.rig import RTNFS, SYS
from bench.session import Measured, Session
from bench.systems import System
from bench.targets import BARE_TCP, GSS_WRAP, LIBNFS, PEERS
from bench.workloads import MIB

CLIENTS = 6
BYTES_PER_TREE_FILE = 32 << 10

Work = Callable[[System, Link], Measured]


def _in_turn(session: Session, part: str, work: Work, *, far: bool = False) -> None:
    for systems in session.rounds():
        for system in systems:
            link = session.far(system.name) if far else session.near
            session.take(system.name, part, partial(work, system, link))


def _side_by_side(session: Session, part: str, work: Work) -> None:
    """For work that only waits for the delay: all systems at once, each on a link of its own."""
    links = {system.name: session.far(system.name) for system in session.systems}

    def take(system: System) -> None:
        def measure() -> Measured:
            for point, figures in work(system, links[system.name]):
                figures.pop("server_cpu_s")  # they share the servers
                yield point, figures

        session.take(system.name, part, measure)

    for systems in session.rounds():
        in_parallel(take, systems)


def _stream(session: Session, part: str) -> None:
    work = partial(streams.one_stream, session, part=part, size=session.options.size)
    _in_turn(session, part, work)


def _far_stream(session: Session, part: str) -> None:
    size = session.options.fraction(3, 16)
    for systems in session.rounds():
        name = BARE_TCP
        session.take(name, part, partial(references.bare_tcp, session.far(name), part, size))
        for system in systems:
            link = session.far(system.name)
            session.take(
                system.name, part, partial(streams.one_stream, session, system, link, part, size)
            )


def _tree(session: Session, part: str) -> None:
    tree = trees.Tree(session.folder, session.options.file_count())
    _in_turn(session, part, partial(trees.source_tree, session, part=part, tree=tree))


def _far_tree(session: Session, part: str) -> None:
    """The peers take several times as many round trips, so they get fewer files."""
    many, few = (trees.Tree(session.folder, session.options.file_count(n)) for n in (2, 10))

    def work(system: System, link: Link) -> Measured:
        tree = few if system.name in PEERS else many
        for point, figures in trees.source_tree(session, system, link, part, tree):
            yield replace(point, amount=many.files), figures

    _side_by_side(session, part, work)


def _postmark(session: Session, part: str) -> None:
    files = session.options.file_count(3)
    _in_turn(session, part, partial(trees.postmark, session, part=part, files=files))


def _far_postmark(session: Session, part: str) -> None:
    files = session.options.file_count(40)
    _side_by_side(session, part, partial(trees.postmark, session, part=part, files=files))


def _random(session: Session, part: str) -> None:
    size = session.options.fraction(1, 8)
    _in_turn(session, part, partial(streams.small_requests, session, part=part, size=size))


def _far_random(session: Session, part: str) -> None:
    work = partial(streams.small_requests, session, part=part, size=session.options.fraction(1, 32))
    _in_turn(session, part, work, far=True)


def _figures(clients: int, sixteenths: int, session: Session, part: str) -> None:
    total = session.options.fraction(sixteenths, 16)
    for systems in session.rounds():
        for unplaced in streams.figure_points(part, total, clients, session.options.counts):
            point = replace(unplaced, link=session.near.name)
            for_peers = point.processes // clients in session.options.peer_counts
            for system in (system for system in systems if for_peers or system.name not in PEERS):
                work = partial(streams.many_streams, session, system, point)
                session.take(system.name, f"{part}, {point.work} x{point.processes}", work)


def _references(session: Session, part: str) -> None:
    size = session.options.fraction(1, 2)
    for systems in session.rounds():
        session.take(GSS_WRAP, part, partial(references.gss_wrap, session, part))
        for system in (system for system in systems if system.name == SYS.name):
            for name in (SYS.name, LIBNFS):
                work = partial(references.sys_read, session, system, name, part, size)
                session.take(name, part, work)


def _tenfold(session: Session, part: str) -> None:
    ours = [system for system in session.systems if system.name == RTNFS.name]
    size, files = session.options.fraction(1, 4), session.options.file_count(4)
    sizes = [(times * size, trees.Tree(session.folder, times * files)) for times in (1, 10) if ours]
    for _ in session.rounds():
        for amount, tree in sizes:
            where = (session, ours[0], session.near, part)
            session.take(RTNFS.name, part, partial(streams.one_stream, *where, amount))
            session.take(RTNFS.name, part, partial(trees.source_tree, *where, tree))


@dataclass(frozen=True)
class Part:
    summary: str
    measure: Callable[[Session, str], None]
    quick: bool = False
    private: bool = False  # needs the private server


PARTS = {
    "stream": Part("one stream, written and read", _stream, quick=True),
    "far-tree": Part(
        "tree at 40 ms, 1/2 of the files (peers 1/10)", _far_tree, quick=True, private=True
    ),
    "far-stream": Part("stream and bare TCP at 40 ms, 3/16 the size", _far_stream, private=True),
    "random": Part("4 KiB requests, in a file of 1/8 the size", _random),
    "references": Part("gss_wrap, and sys against libnfs", _references, quick=True, private=True),
    "tree": Part("untar, ls -lR, git status and rm -r", _tree, quick=True),
    "one-client": Part("figures 2 and 4, with 1/8 of the size", partial(_figures, 1, 2)),
    "six-clients": Part("figures 3 and 5, with 3/8 of the size", partial(_figures, CLIENTS, 6)),
    "tenfold": Part("rtnfs with ten times the size, and the files", _tenfold, private=True),
    "postmark": Part("PostMark, with 1/3 of the files", _postmark),
    "far-random": Part("random at 40 ms, in 1/32 of the size", _far_random, private=True),
    "far-postmark": Part("PostMark at 40 ms, with 1/40 of the files", _far_postmark, private=True),
}


def warm_up(session: Session) -> None:
    """Let each server start its threads and grow its buffers before a stream is timed."""

    def work(system: System) -> Measured:
        size = session.options.fraction(1, 16)
        list(streams.one_stream(session, system, session.near, "warm-up", size))
        return iter(())

    if {"stream", "one-client", "six-clients", "tenfold"} & set(session.options.parts):
        for system in session.systems:
            session.take(system.name, "warm-up", partial(work, system))


def disk_needed(options: Options) -> int:
    """Allow for everything twice: rclone keeps a copy, and deleted files are not freed at once."""
    largest, files = options.size, options.file_count()
    if "tenfold" in options.parts:
        largest, files = 10 * options.fraction(1, 4), 4 * files
    if {"one-client", "six-clients"} & set(options.parts):
        largest = max(largest, CLIENTS * max(options.counts) * MIB)
    return 2 * (largest + files * BYTES_PER_TREE_FILE) + 256 * MIB
