"""Write commands and tables in the language of man pages."""

import re
from collections.abc import Iterable, Iterator

from interface import Command


def escape(text: str) -> str:
    """Hyphens and quotes stay ASCII, so that an option can be searched for and pasted."""
    special = {"\\": r"\e", "-": r"\-", "'": r"\(aq", '"': r"\(dq", "`": r"\(ga", "~": r"\(ti"}
    return r"\&" + "".join(
        special.get(letter, letter if letter.isascii() else rf"\[u{ord(letter):04X}]")
        for letter in text
    )


def bold(text: str) -> str:
    return rf"\fB{escape(text)}\fR"


def placeholders(text: str) -> str:
    parts = re.split(r"([A-Z][A-Z_]*)", text)
    return "".join(
        rf"\fI{part}\fR" if place % 2 else escape(part) for place, part in enumerate(parts) if part
    )


def markdown(text: str) -> str:
    parts = re.split(r"`|\*\*", re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", text))
    return "".join(bold(part) if place % 2 else escape(part) for place, part in enumerate(parts))


def prose(text: str) -> Iterator[str]:
    """An indented line of --help is an item of a list, in two columns."""
    for paragraph in filter(None, text.split("\n\n")):
        yield ".PP"
        for line in paragraph.splitlines():
            if item := re.fullmatch(r"  (\S.*?)  +(.*)", line):
                yield from (".TP", bold(item[1]), escape(item[2]))
            else:
                yield escape(line.strip())


def describe(command: Command) -> Iterator[str]:
    name = escape(" ".join(["rtnfs", *command.words]))
    arguments = placeholders(" ".join(command.arguments))
    yield f'.SS "{name} {arguments}"'
    yield escape(" ".join(command.summary.split()))
    for option in command.options:
        if option.name != "help":
            short = f"{bold('-' + option.letter)}, " if option.letter else ""
            yield ".TP"
            yield f"{short}{bold('--' + option.name)} {placeholders(option.value)}".rstrip()
            yield escape(option.help)
    yield from prose(command.details)


def commands(described: Iterable[Command]) -> str:
    return "\n".join(line for one in described if not one.members for line in describe(one))


def overview(group: Command) -> str:
    return "\n".join(f".TP 16\n{bold(one.words[-1])}\n{escape(one.brief)}" for one in group.members)


def settings(rows: list[list[str]]) -> str:
    return "\n".join(
        f".TP\n{markdown(name)}\n{markdown(meaning.rstrip('.'))}."
        + (f"\nDefault: {markdown(default)}." if default else "")
        for name, default, meaning in rows
    )


def exit_codes(rows: list[list[str]]) -> str:
    return "\n".join(
        f".TP\n{bold(code)}\n{markdown(meaning)}." + (f"\n{markdown(cases)}." if cases else "")
        for code, meaning, cases in rows
    )
