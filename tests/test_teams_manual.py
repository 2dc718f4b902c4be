"""Runs the steps of docs/guide/teams.md.

A word there that ends in an ellipsis stands for whatever the first output that has it shows.
"""

import re

from support.commands import CHECKOUT, run

PEOPLE = ("alice", "bob", "carol")
UMASKS = {"alice": "022", "bob": "077", "carol": "002"}
SAMPLE = re.compile(r"\w{5,}…|5be0…")


def steps(name="teams"):
    page = (CHECKOUT / f"docs/guide/{name}.md").read_text()
    for block in re.findall(r"(?ms)^```console\n(.*?)^```", page):
        for step in re.split(r"(?m)^(?=\w+\$ )", block)[1:]:
            first, *output = step.splitlines()
            yield *first.split("$ ", 1), output


def furnish(account, name, server):
    """Give a person the files that the page takes for granted."""
    home = account.home
    for folder in ("team", "bin"):
        (home / folder).mkdir()
    for file in ("passphrase", "second", "third"):
        (home / file).write_text(f"the {file} that {name} keeps at home\n")
    (home / ".gitconfig").write_text(f"[user]\nname = {name}\nemail = {name}@example.org\n")
    (home / "bin/pass").write_text("#!/bin/sh\ncat ~/third; echo 'url: nas'\n")
    (home / "bin/pass").chmod(0o755)
    (home / "bin/rtnfs").symlink_to(account.rtnfs)
    run("age-keygen", "-o", home / "token.txt")
    run("chown", "-hR", f"{account.uid}:{account.gid}", home)
    for user in PEOPLE if name == "alice" else ():
        account.own_copy(server.users[user].profile)


def match(expected, output, meanings):
    pieces = re.split(f"({SAMPLE.pattern}|…| +)", expected)
    pattern = "".join(
        r"(\S+)" if SAMPLE.fullmatch(piece) else r"\S+" if piece == "…" else re.escape(piece)
        for piece in pieces
    )
    found = re.search("(?m)^" + re.sub(r"(\\ )+", " +", pattern) + "$", output)
    assert found, f"no line like {expected!r} in:\n{output}"
    for sample, real in zip(SAMPLE.findall(expected), found.groups(), strict=True):
        assert meanings.setdefault(sample, real) == real


def test_the_manual_works_as_written(server, make_account):
    accounts = {name: make_account(61001 + number) for number, name in enumerate(PEOPLE)}
    meanings, ran = {}, set()
    for name, account in accounts.items():
        furnish(account, name, server)
    for name, command, expected in steps():
        account = accounts[name]
        line = SAMPLE.sub(lambda sample: meanings[sample[0]], command)
        line = line.replace("nas:/team", f"{server.host}:/team")
        if line.startswith("rtnfs join"):
            account.own_copy(accounts["alice"].home / f"{name}.invitation")
        start = f"unset XDG_STATE_HOME XDG_CONFIG_HOME; PATH=~/bin:$PATH; umask {UMASKS[name]}"
        output = account.run("sh", "-c", f"{start}; {line}").stdout
        for each in expected:
            match(each, output, meanings)
        ran.add(name)
    assert ran == set(PEOPLE)
