"""What the making of a frozen set (tests/freeze.py) and its tests agree on."""

import json
import os
from pathlib import Path

from support.commands import CHECKOUT, run
from support.stored import BLOCK
from support.trees import snapshot

FIXTURES = CHECKOUT / "tests/fixtures"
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


def describe(root):
    """Give all that a volume holds in its plain form, as JSON would hold it.

    `tree` is read whole. Of `vast`, which is nearly all holes, only the ends are.
    """
    facts = {os.fsdecode(path): each for path, each in snapshot(Path(root) / "tree").items()}
    for each in facts.values():
        each["xattrs"] = {name: value.hex() for name, value in each["xattrs"].items()}
        each.update({key: os.fsdecode(each[key]) for key in ("same as", "target") if key in each})
    with open(Path(root) / "vast", "rb") as file:
        size = os.fstat(file.fileno()).st_size
        ends = [os.pread(file.fileno(), BLOCK, at).strip(b"\0").hex() for at in (0, size - BLOCK)]
    return json.loads(json.dumps(facts | {"vast": {"size": size, "ends": ends}}))
