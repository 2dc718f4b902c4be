"""The parts of a run, the most important first, and the size of each."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial

from bench import editors, projects, recalls, references, sharing, streams, trees
from bench.link import Link
from bench.options import Options
from bench.processes import in_parallel
from bench.rig import KRB5P, RTNFS, SYS
from bench.session import Measured, Session
from bench.sources import Tree
from bench.systems import LOCALS, System
from bench.targets import BARE_TCP, GSS_WRAP, LIBNFS, PEERS
from bench.workloads import MIB

CLIENTS = 6
BYTES_PER_TREE_FILE = 32 << 10
TREE_COPIES = 4  # the source, its tar file, its repositories, and the one under test
SLOW = (KRB5P.name, SYS.name, *PEERS)  # over a delay, they wait for it at every file
SLOW_DIVISOR = 40

Work = Callable[[System, Link], Measured]
TreeWork = Callable[[Session, System, Link, str, Tree], Measured]


def _in_turn(session: Session, part: str, work: Work, *, far: bool = False) -> None:
    for systems in session.rounds():
        for system in systems:
            link = session.far(system.name) if far else session.near
            session.take(system.name, part, partial(work, system, link))


def _side_by_side(session: Session, part: str, work: Work) -> None:
    """The slow systems only wait for the delay, so they go at once, each on a link of its own.

    The others need the processors, and go alone.
    """
    links = {system.name: session.far(system.name) for system in session.systems}

    def take(system: System) -> None:
        def measure() -> Measured:
            for point, figures in work(system, links[system.name]):
                if system.name in SLOW:
                    del figures["server_cpu_s"]  # they share the servers
                yield point, figures

        session.take(system.name, part, measure)

    for systems in session.rounds():
        for system in (system for system in systems if system.name not in SLOW):
            take(system)
        in_parallel(take, [system for system in systems if system.name in SLOW])


def _stream(session: Session, part: str) -> None:
    work = partial(streams.one_stream, session, part=part, size=session.options.size)
    _in_turn(session, part, work)


def _far_stream(session: Session, part: str) -> None:
    size = session.options.size
    for systems in session.rounds():
        name = BARE_TCP
        session.take(name, part, partial(references.bare_tcp, session.far(name), part, size))
        for system in systems:
            link = session.far(system.name)
            session.take(
                system.name, part, partial(streams.one_stream, session, system, link, part, size)
            )


def _tree(session: Session, part: str) -> None:
    tree = Tree(session.folder, session.options.tree_files, session.options.tree)
    _in_turn(session, part, partial(trees.source_tree, session, part=part, tree=tree))


def _far_trees(steps: TreeWork, session: Session, part: str) -> None:
    """The slow systems would take hours over the whole tree, so they get its first files."""
    files, origin = session.options.tree_files, session.options.tree
    many, few = (Tree(session.folder, n, origin) for n in (files, max(files // SLOW_DIVISOR, 2)))

    def work(system: System, link: Link) -> Measured:
        tree = few if system.name in SLOW else many
        for point, figures in steps(session, system, link, part, tree):
            yield replace(point, amount=many.files), figures

    _side_by_side(session, part, work)


def _far_venv(session: Session, part: str) -> None:
    _in_turn(session, part, partial(projects.venv, session, part=part), far=True)


def _sharing(session: Session, part: str, *, far: bool = False) -> None:
    _in_turn(session, part, partial(sharing.at_once, session, part=part), far=far)


def _far_recall(session: Session, part: str) -> None:
    _in_turn(session, part, partial(recalls.first_calls, session, part=part), far=True)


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


def _many_processes(clients: int, sixteenths: int, session: Session, part: str) -> None:
    total = session.options.fraction(sixteenths, 16)
    for systems in session.rounds():
        for unplaced in streams.process_points(part, total, clients, session.options.counts):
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
    sizes = [(times * size, Tree(session.folder, times * files)) for times in (1, 10) if ours]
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
    without: Collection[str] = LOCALS  # the systems that take no part


PARTS = {
    "stream": Part("one stream, written and read", _stream, quick=True),
    "far-tree": Part(
        "tree with a delay, and warm walks (slow systems: 1/40 of the files)",
        partial(_far_trees, trees.source_tree),
        quick=True,
        private=True,
        without=(),
    ),
    "far-stream": Part(
        f"stream and bare TCP with a delay, for up to {streams.FAR_STREAM_S} s",
        _far_stream,
        private=True,
    ),
    "random": Part("4 KiB requests, in a file of 1/8 the size", _random),
    "references": Part("gss_wrap, and sys against libnfs", _references, quick=True, private=True),
    "tree": Part("untar, ls -lR, grep -r, git status and rm -r", _tree, quick=True, without=()),
    "far-project": Part(
        "git clone, git checkout and make with a delay, on the trees of far-tree",
        partial(_far_trees, projects.git_and_make),
        private=True,
        without=(),
    ),
    "far-editor": Part(
        "far-tree, -project, -venv and -recall by an editor under a quota, and the owner",
        editors.beside_the_owner,
        private=True,
        without=SLOW,
    ),
    "far-venv": Part("python3 -m venv with a delay", _far_venv, private=True, without=SLOW),
    "sharing": Part("clients make files, and append to one", _sharing, without=(*PEERS, *LOCALS)),
    "far-sharing": Part(
        "sharing with a delay", partial(_sharing, far=True), private=True, without=(*PEERS, *LOCALS)
    ),
    "far-recall": Part(
        "a call that meets another mount's burst",
        _far_recall,
        private=True,
        without=(*SLOW, *LOCALS),
    ),
    "one-client": Part(
        "more and more processes write and read, 1/8 of the size", partial(_many_processes, 1, 2)
    ),
    "six-clients": Part(
        "the same on six mounts, 3/8 of the size", partial(_many_processes, CLIENTS, 6)
    ),
    "tenfold": Part("rtnfs with ten times the size, and the files", _tenfold, private=True),
    "postmark": Part("PostMark, with 1/3 of the files", _postmark),
    "far-random": Part("random with a delay, in 1/32 of the size", _far_random, private=True),
    "far-postmark": Part("PostMark with a delay, 1/40 the files", _far_postmark, private=True),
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
    largest, files = options.size, TREE_COPIES * options.tree_files
    if "tenfold" in options.parts:
        largest = 10 * options.fraction(1, 4)
    if {"one-client", "six-clients"} & set(options.parts):
        largest = max(largest, CLIENTS * max(options.counts) * MIB)
    return 2 * (largest + files * BYTES_PER_TREE_FILE) + 256 * MIB
