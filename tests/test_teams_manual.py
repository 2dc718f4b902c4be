"""Runs the steps of docs/guide/teams.md.

A word there that ends in an ellipsis stands for whatever the first output that has it shows.
"""

import re
import shlex
import uuid

from support.commands import CHECKOUT, RTNFS, run

PEOPLE = ("alice", "bob", "carol")
SAMPLE = re.compile(r"\w{4,}…")


def steps():
    page = (CHECKOUT / "docs/guide/teams.md").read_text()
    for block in re.findall(r"(?ms)^```console\n(.*?)^```", page):
        for step in re.split(r"(?m)^(?=\w+\$ )", block)[1:]:
            first, *output = step.splitlines()
            yield *first.split("$ ", 1), output


def furnish(home, profile, share):
    """Give a person the files that the page takes for granted, and an rtnfs with their profile."""
    for folder in ("team", "bin"):
        (home / folder).mkdir(parents=True)
    for name in ("passphrase", "second", "third"):
        (home / name).write_text(f"the {name} that {home.name} keeps at home\n")
    (home / "first").write_text("until you change it\n")
    run("age-keygen", "-o", home / "token.txt")
    scripts = {
        "pass": "cat ~/third; echo 'url: nas'",
        "rtnfs": f'case "$*" in *{share}*) set -- "$@" --profile {shlex.quote(str(profile))};; esac'
        f'\nexec {shlex.quote(str(RTNFS))} "$@"',
    }
    for name, script in scripts.items():
        (home / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (home / "bin" / name).chmod(0o755)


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


def test_the_manual_works_as_written(server, scratch):
    share = f"{server.host}:/team{uuid.uuid4().hex[:8]}"
    meanings, ran = {}, set()
    for name in PEOPLE:
        furnish(scratch / name, server.users[name].profile, share)
    for name, command, expected in steps():
        home = scratch / name
        line = SAMPLE.sub(lambda sample: meanings[sample[0]], command).replace("nas:/team", share)
        env = {"HOME": home, "XDG_STATE_HOME": home / "state"}
        output = run("sh", "-c", f"PATH=~/bin:$PATH; {line}", env=env).stdout
        for each in expected:
            match(each, output, meanings)
        ran.add(name)
    assert ran == set(PEOPLE)
