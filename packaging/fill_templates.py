"""Make the man pages and completion scripts, by replacing each @NAME@ in their templates.

Usage: fill_templates.py RTNFS COMMANDS.md SERVER.md OUTPUT_FOLDER TEMPLATE.in...
"""

import re
import sys
from pathlib import Path

import roff
from interface import output_of, read_command, read_table
from shells import Shells


def main() -> None:
    program, client_page, server_page, folder, *templates = map(Path, sys.argv[1:])
    top = read_command(program, [])
    [server] = (member for member in top.members if member.words == ["server"])
    mount_options = read_table(client_page, "Option", "Default", "Meaning")
    shells = Shells(top, mount_options)
    parts = {
        "VERSION": output_of(program, "--version").strip(),
        "CLIENT_OVERVIEW": roff.overview(top),
        "CLIENT_COMMANDS": roff.commands(one for one in top.walk() if one.words[:1] != ["server"]),
        "SERVER_OVERVIEW": roff.overview(server),
        "SERVER_COMMANDS": roff.commands(server.walk()),
        "MOUNT_OPTIONS": roff.settings(mount_options),
        "SETTINGS": roff.settings(read_table(server_page, "Setting", "Default", "Meaning")),
        "EXIT_CODES": roff.exit_codes(read_table(client_page, "Code", "Meaning", "Examples")),
        "BASH_CASES": shells.bourne_cases(with_help=False),
        "ZSH_CASES": shells.bourne_cases(with_help=True),
        "FISH_CASES": shells.fish_cases(),
    }
    for template in templates:
        text = re.sub(r"@([A-Z_]+)@", lambda found: parts[found[1]], template.read_text("utf-8"))
        (folder / template.stem).write_text(text, "utf-8")


if __name__ == "__main__":
    main()
