"""Learn rtnfs's interface from its own --help, and from the tables in docs/."""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

OPTION = re.compile(r"  (?:-(\w), )?--([\w-]+) (\S*) +(\S.*)")


@dataclass
class Option:
    letter: str
    name: str
    value: str
    help: str


@dataclass
class Command:
    """A command, or a group of them."""

    words: list[str]  # after "rtnfs"
    brief: str
    arguments: list[str] = field(default_factory=list)
    summary: str = ""
    options: list[Option] = field(default_factory=list)
    details: str = ""
    members: list["Command"] = field(default_factory=list)

    def walk(self) -> Iterator["Command"]:
        yield self
        for member in self.members:
            yield from member.walk()


def output_of(program: Path, *arguments: str) -> str:
    command = [str(program.absolute()), *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout


def read_option(line: str) -> Option:
    found = OPTION.fullmatch(line)
    if not found:
        raise ValueError(f"--help has a line that is no option: {line!r}")
    return Option(*found.groups(""))


def read_command(program: Path, words: list[str], brief: str = "") -> Command:
    """The layout is that of print_help and print_commands, in cli/options.c."""
    command = Command(words, brief)
    usage, _, body = output_of(program, *words, "--help").partition("\n\n")
    if body.startswith("Commands:\n"):
        for line in body.partition("\n\n")[0].splitlines()[1:]:
            name, text = line.split(maxsplit=1)
            command.members.append(read_command(program, [*words, name], text))
        return command
    command.arguments = usage.replace(" [OPTIONS]", "").split()[len(words) + 2 :]
    command.summary, rest = body.split("\n\nOptions:\n", 1)
    options, _, command.details = rest.partition("\n\n")
    command.options = [read_option(line) for line in options.splitlines()]
    return command


def read_table(page: Path, *heading: str) -> list[list[str]]:
    """The rows of every Markdown table that has this heading."""
    rows: list[list[str]] = []
    for block in page.read_text(encoding="utf-8").split("\n\n"):
        cells = [
            [cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
            for line in block.strip().splitlines()
        ]
        if cells[:1] == [list(heading)]:
            rows += cells[2:]
    if not rows:
        raise ValueError(f"{page} needs a table headed | {' | '.join(heading)} |")
    return rows
