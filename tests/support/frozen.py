"""What the making of a frozen set (tests/freeze.py) and its tests agree on."""

import json
import os
from pathlib import Path

from support.commands import CHECKOUT, rtnfs, run
from support.stored import BLOCK
from support.trees import snapshot

FIXTURES = CHECKOUT / "tests/fixtures"
TEAM, SMALL = "127.0.0.1:/team", "127.0.0.1:/small"
LATER_SETS = sorted(path.name for path in FIXTURES.glob("v*") if path.name != "v1") or ["v2"]
TAR = ["tar", "--xattrs", "--xattrs-include=user.*", "--numeric-owner", "--gzip"]


def pack(folder, archive, *left_out):
    """Git keeps no xattrs, holes, owners or hard links."""
    exclusions = [f"--exclude={folder.name}/{name}" for name in left_out]
    run(
        *TAR,
        "--sparse",
        "--sort=name",
        *exclusions,
        "-C",
        folder.parent,
        "-cf",
        archive,
        folder.name,
    )


def unpack(archive, into):
    run(*TAR, "--warning=no-timestamp", "-C", into, "-xpf", archive)


def access(folder, user, key):
    """Give the arguments for a user of the set in `folder`, with the file `key` there."""
    option = "--identity" if key.endswith(".key") else "--passfile"
    return ["--profile", folder / f"{user}.profile", option, folder / key]


def json_of(*arguments, **options):
    return json.loads(rtnfs(*arguments, "--json", **options).stdout)


def holds(found, frozen):
    """Whether JSON has all that it had. It may have gained keys."""
    if isinstance(frozen, dict):
        return all(key in found and holds(found[key], value) for key, value in frozen.items())
    if isinstance(frozen, list):
        return len(found) == len(frozen) and all(map(holds, found, frozen))
    return found == frozen


def describe_tree(tree):
    """Give all that lies below a folder, as JSON would hold it."""
    facts = {os.fsdecode(path): each for path, each in snapshot(tree).items()}
    for each in facts.values():
        each["xattrs"] = {name: value.hex() for name, value in each["xattrs"].items()}
        each.update({key: os.fsdecode(each[key]) for key in ("same as", "target") if key in each})
    return json.loads(json.dumps(facts))


def describe(root):
    """Give all that a volume holds in its plain form, as JSON would hold it.

    `tree` is read whole. Of `vast`, which is nearly all holes, only the ends are.
    """
    with open(Path(root) / "vast", "rb") as file:
        size = os.fstat(file.fileno()).st_size
        ends = [os.pread(file.fileno(), BLOCK, at).strip(b"\0").hex() for at in (0, size - BLOCK)]
    return describe_tree(Path(root) / "tree") | {"vast": {"size": size, "ends": ends}}
