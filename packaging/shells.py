"""Write the commands as tables for the completion of bash, zsh and fish.

Each argument and value has a kind, which the templates in completion/ know how to complete: file,
folder, mount, share, program, none, or "list:" and the choices with commas between them.
"""

import re
from collections.abc import Iterator
from shlex import quote

from interface import Command, Option

KINDS = {
    "ARGS": "file",
    "BACKUP": "folder",
    "COMMAND": "program",
    "DEST": "folder",
    "DIR": "folder",
    "FILE": "file",
    "MNT": "mount",
    "PATH": "file",
    "SHARE": "share",
    "STORED_DIR": "folder",
}


class Shells:
    def __init__(self, top: Command, mount_options: list[list[str]]) -> None:
        self.top = top
        self.mount_options = [
            name for row in mount_options for name in re.findall(r"`([a-z_][\w.-]*=?)", row[0])
        ]

    def value_kind(self, command: Command, option: Option) -> str:
        if option.name == "options" and command.words == ["mount"]:
            return "list:" + ",".join(self.mount_options)
        if option.name == "options":
            return "list:" + ",".join(re.findall(r"\w+=", f"{option.value} {option.help}"))
        if choices := re.fullmatch(r"(\w+) \(the default\) or (\w+)", option.help):
            return "list:" + ",".join(choices.groups())
        return KINDS.get(option.value, "none")

    @staticmethod
    def argument_kinds(command: Command) -> list[str]:
        """The last one stands for any further arguments too."""
        kinds = [KINDS.get(word.strip("[]."), "none") for word in command.arguments if word != "--"]
        if command.words == ["mount"]:
            kinds = ["folder" if kind == "mount" else kind for kind in kinds]
        return kinds if "..." in "".join(command.arguments[-1:]) else [*kinds, "none"]

    def options(self, command: Command) -> Iterator[tuple[str, str, str]]:
        """Each spelling, the kind of its value or "flag", and its help."""
        if command.members:
            yield "--help", "flag", "list the commands"
        if command is self.top:
            yield "--version", "flag", "print the version"
        for option in command.options:
            kind = self.value_kind(command, option) if option.value else "flag"
            yield f"--{option.name}", kind, option.help
            if option.letter:
                yield f"-{option.letter}", kind, option.help

    def arrays(self, command: Command) -> dict[str, list[str]]:
        options = list(self.options(command))
        return {
            "members": [member.words[-1] for member in command.members],
            "member_help": [member.brief for member in command.members],
            "flags": [spelling for spelling, _, _ in options],
            "flag_kinds": [kind for _, kind, _ in options],
            "flag_help": [text for _, _, text in options],
            "kinds": self.argument_kinds(command),
        }

    def bourne_cases(self, *, with_help: bool) -> str:
        lines = []
        for command in self.top.walk():
            lines.append(f"    {quote(' '.join(['rtnfs', *command.words]))})")
            for name, words in self.arrays(command).items():
                if with_help or not name.endswith("_help"):
                    lines.append(f"        {name}=({' '.join(map(quote, words))})")
            lines.append("        ;;")
        return "\n".join(lines)

    def fish_cases(self) -> str:
        lines = []
        for command in self.top.walk():
            lines.append(f"        case {quote(' '.join(['rtnfs', *command.words]))}")
            for name, words in self.arrays(command).items():
                quoted = (quote(word.replace("\\", "\\\\")) for word in words)
                lines.append(" ".join([f"            set {name}", *quoted]))
        return "\n".join(lines)
