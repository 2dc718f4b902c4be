"""What two clients have made of one tree."""

import re

from support.commands import run

SUFFIX = re.compile(r"\.conflict-[\w-]*-\d{4}-\d\d-\d\d-\d{6}")


def contents(root):
    """Map each path to its text, or None, with "~" for what a conflict has added to its name."""
    return {
        SUFFIX.sub("~", str(path.relative_to(root))): None if path.is_dir() else path.read_text()
        for path in root.rglob("*")
    }


def conflicts_of(mount):
    return sorted((each["kind"], each["path"]) for each in mount.status()["conflicts"])


def shell(folder, script):
    run("sh", "-ec", script, cwd=folder)
