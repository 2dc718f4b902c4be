"""The command line, and the sizes that follow from it."""

import argparse
import re
import textwrap
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from bench.link import USUAL_DELAY_MS, Shape
from bench.systems import NEEDS
from bench.workloads import MIB

DESCRIPTION = """\
Compare rtnfs with NFS over krb5p and sys, with gocryptfs over sshfs and over krb5p, and with
rclone crypt over SFTP. gocryptfs on the local disk is the limit for small files. The systems
that end in -conda use conda-forge's gocryptfs or rclone, and not Debian's. The servers are
private, in a network that nothing else can reach.
docs/reference/performance.md gives the method."""
REAL_TREE = Path("/usr/include")
CONDA_PREFIX = ".cache/conda"


@dataclass(frozen=True)
class Options:
    parts: list[str]
    systems: list[str]
    quick: bool
    runs: int
    size: int  # of one stream on loopback, in bytes. The other sizes are fractions of it
    files: int | None  # as given
    tree: Path | None  # None for generated files
    tree_files: int
    far: Shape
    clients: int | None  # as given
    counts: list[int]
    peer_counts: list[int]  # for the systems that are not ours, which take most of the time
    mount_options: str
    dir: Path
    conda: Path
    json: Path | None
    plots: Path | None
    markdown: bool
    render: Path | None
    side: str | None
    scale: int | None
    share: str | None
    profile: Path | None
    passfile: Path | None
    hosts: Path | None
    at: str | None
    ssh_config: Path | None

    def access(self) -> dict[str, Path]:
        """Give the files that open --share, by the option of `rtnfs mount` that takes each."""
        given = {"--profile": self.profile, "--passfile": self.passfile}
        return {option: path for option, path in given.items() if path}

    def fraction(self, numerator: int, denominator: int) -> int:
        """Give this part of `size`, in whole MiB."""
        return max(self.size * numerator // denominator // MIB, 1) * MIB

    def file_count(self, divisor: int = 1) -> int:
        return max((self.files or (200 if self.quick else 600)) // divisor, 2)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above zero")
    return int(text)


def _between(least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= float(text) <= most:
            raise argparse.ArgumentTypeError(f"'{text}' is not from {least:g} to {most:g}")
        return float(text)

    return number


def _counts(text: str) -> list[int]:
    return sorted({positive(word.strip()) for word in text.split(",")})


def _some_of(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse_names(text: str) -> list[str]:
        names = [word.strip() for word in text.split(",")]
        for name in names:
            if name not in known:
                raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(known)}")
        return list(dict.fromkeys(names))

    return parse_names


def side_benchmarks() -> dict[str, str]:
    """Find the modules here that define side(rig, options), and what each says of itself."""
    texts = {path.stem: path.read_text() for path in sorted(Path(__file__).parent.glob("*.py"))}
    return {
        name: text.partition("\n")[0].strip('"')
        for name, text in texts.items()
        if re.search(r"^def side\(", text, re.MULTILINE)
    }


def _parser(parts: Mapping[str, str], remote: list[str]) -> argparse.ArgumentParser:
    sides = side_benchmarks()
    parser = argparse.ArgumentParser(
        prog="./bench/run",
        description=DESCRIPTION,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="\n".join(
            [
                "parts, in the order in which they run:",
                *(f"  {name:<16}{text}" for name, text in parts.items()),
                f"\nparts with --hosts, where each host moves --size:\n  {', '.join(remote)}",
                "\nsystems:",
                textwrap.indent(textwrap.fill(", ".join(NEEDS), 90, break_on_hyphens=False), "  "),
                "\nside benchmarks:",
                *(f"  {name:<16}{text}" for name, text in sides.items()),
            ]
        ),
    )
    add = parser.add_argument
    add("--quick", action="store_true", help="the main parts at small sizes, in five minutes")
    every_part = dict.fromkeys([*parts, *remote])
    add("--parts", type=_some_of(every_part), metavar="A,B", help="only these, in this order")
    add("--systems", type=_some_of(NEEDS), metavar="A,B", default=list(NEEDS), help="only these")
    add("--runs", type=positive, metavar="N", default=3, help="of each point (default 3)")
    add("--size", type=positive, metavar="MIB", help="of one stream (512; with --quick 128)")
    add(
        "--files", type=positive, metavar="N", help="small files (600, in a tree 2500; --quick 200)"
    )
    add("--tree", type=Path, metavar="DIR", help=f"to copy ({REAL_TREE}; --quick generates one)")
    add("--delay", type=positive, metavar="MS", default=USUAL_DELAY_MS, help="of far parts (40)")
    add("--rate", type=_between(0.01, 10_000), metavar="MB/S", help="of far parts (no limit)")
    add("--loss", type=_between(0, 20), metavar="PERCENT", help="of packets in far parts (none)")
    add("--clients", type=positive, metavar="N", help="in the sharing parts (4, or one to a host)")
    add("--counts", type=_counts, metavar="A,B", help="processes on each client (1,2,4,8,16)")
    add("-o", dest="mount_options", metavar="OPTIONS", default="", help="for every rtnfs mount")
    add("--dir", type=Path, default=Path("/var/tmp"), help="the disk to use (default /var/tmp)")
    add("--conda", type=Path, metavar="DIR", help=f"has conda-forge's peers ({CONDA_PREFIX})")

    add = parser.add_argument_group("output").add_argument
    add("--json", type=Path, metavar="F", help="write every sample there, as it arrives")
    add("--plots", type=Path, metavar="DIR", help="draw plots there")
    add("--markdown", action="store_true", help="print the tables as Markdown")

    add = parser.add_argument_group("instead").add_mutually_exclusive_group().add_argument
    add("--render", type=Path, metavar="F", help="measure nothing: report on a file from --json")
    add("--share", metavar="HOST:/NAME", help="measure an existing share, from here or --hosts")
    add("--side", choices=sides, help="run a side benchmark")
    add("--acl", dest="side", action="store_const", const="acl", help="the same as --side acl")
    add(
        "--scale",
        type=positive,
        nargs="?",
        const=1_000_000,
        metavar="FILES",
        help="time large directories and walk this many files (default a million)",
    )

    add = parser.add_argument_group("your own server and clients").add_argument
    add("--profile", type=Path, metavar="F", help="with --share: as for rtnfs mount")
    add("--passfile", type=Path, metavar="F", help="with --share: as for rtnfs mount")
    add("--hosts", type=Path, metavar="F", help="clients to run over ssh: [USER@]HOST[,PORT] lines")
    add("--at", metavar="PATH", help="in place of --share: where the hosts have it mounted")
    add("--ssh-config", type=Path, metavar="F", help="with --hosts: as for ssh -F")
    return parser


def _check_hosts(
    parser: argparse.ArgumentParser, given: argparse.Namespace, remote: list[str]
) -> None:
    if given.render or given.side or given.scale:
        parser.error("--hosts does not go with --render, --side or --scale")
    if bool(given.share) == bool(given.at):
        parser.error("--hosts needs either --share to mount, or --at where it is mounted already")
    if given.at and not given.at.startswith("/"):
        parser.error("--at needs a full path")
    if given.at and given.mount_options:
        parser.error("-o cannot change the mounts at --at; use --share")
    if given.ssh_config and not given.ssh_config.exists():
        parser.error(f"--ssh-config needs a file, and there is no {given.ssh_config}")
    if refused := [part for part in given.parts or () if part not in remote]:
        parser.error(f"{refused[0]} does not run with --hosts; choose from {', '.join(remote)}")


def parse(
    parts: Mapping[str, str], quick: list[str], local: list[str], remote: list[str]
) -> Options:
    """The lists name the parts of --quick, those that need the private server, and of --hosts."""
    parser = _parser(parts, remote)
    given = parser.parse_args()
    if given.hosts:
        _check_hosts(parser, given, remote)
        given.parts = given.parts or remote
    elif given.at or given.ssh_config:
        parser.error("--at and --ssh-config need --hosts")
    elif refused := [part for part in given.parts or () if part not in parts]:
        parser.error(f"{refused[0]} needs --hosts")
    if (given.profile or given.passfile) and not given.share:
        parser.error("--profile and --passfile need --share")
    if given.share and not given.passfile and "plain" not in given.mount_options.split(","):
        parser.error("--share needs --passfile, or -o plain")
    if given.share and (refused := [part for part in given.parts or () if part in local]):
        parser.error(f"{refused[0]} needs the private server; leave out --share")
    usual = quick if given.quick else list(parts)
    given.parts = given.parts or [part for part in usual if not (given.share and part in local)]
    given.size = (given.size or (128 if given.quick else 512)) * MIB
    if given.tree and not given.tree.is_dir():
        parser.error(f"--tree needs a directory, and {given.tree} is not one")
    given.tree = given.tree or (None if given.quick else REAL_TREE)
    given.tree_files = given.files or (200 if given.quick else 2500)
    given.peer_counts = given.counts or [1, 4, 16]
    given.counts = given.counts or [1, 2, 4, 8, 16]
    given.conda = (given.conda or Path(__file__).parents[1] / CONDA_PREFIX).resolve()
    given.dir = given.dir.absolute() if given.hosts else given.dir.resolve()
    if not re.fullmatch(r"[\w ./+@-]+", str(given.dir)):  # the peers read the rest as syntax
        parser.error("--dir needs a path of letters, digits, spaces and ./+@-_ alone")
    values = vars(given)
    far = Shape(values.pop("delay"), values.pop("rate") or 0, values.pop("loss") or 0)
    return Options(**values, far=far)
