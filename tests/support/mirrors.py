"""What the tests of mirrors and imports share."""

import json
import os
import shutil

from support.commands import rtnfs, run
from support.copies import decrypt
from support.trees import differences, snapshot

OWN = "rtnfs.mirror"
MIB = 1 << 20


class Mirror:
    """A folder that follows a volume: with alice's key, or with none as the user `keyless`."""

    def __init__(self, volume, path, keyless=None):
        self.volume, self.path, self.access = volume, path, volume.quick_access()
        if keyless:
            rtnfs("key", "add", volume.share, keyless, "--role", "mirror", *self.access)
            self.access = ["--profile", volume.server.users[keyless].profile]

    def command(self, *options):
        return ["mirror", self.volume.share, self.path, *self.access, *options]

    def run(self, *options, code=0):
        """Give its report. It has a ledger of its own, which knows only what it has seen."""
        env = {"XDG_STATE_HOME": f"{self.path}.state"}
        return json.loads(rtnfs(*self.command("--json", *options), code=code, env=env).stdout)

    def files(self):
        """Decrypt it, and give all that a backup would keep."""
        plain = self.path.with_suffix(".plain")
        assert decrypt(self.path, plain, self.volume.recovery_file, "--suid") == []
        try:
            return snapshot(plain)
        finally:
            shutil.rmtree(plain)

    def follow(self, mounted, *options):
        """Run it, and check that it then has what the mount has."""
        mounted.sync()
        report = self.run(*options)
        assert differences(self.files(), snapshot(mounted)) == []
        assert not os.listdir(self.path / OWN / "staged") + os.listdir(self.path / OWN / "aside")
        counts = json.loads((self.path / OWN / "rules.json").read_text())
        inodes = run("find", self.path, "-name", "rtnfs.*", "-prune", "-o", "-printf", "%i ").stdout
        names = inodes.split()[1:]
        assert (counts["names"], counts["objects"]) == (len(names), len(set(names)))
        return report

    def stored(self):
        """Give the volume's part of the folder, to see that a run has left it alone."""
        found = snapshot(self.path, times=False)
        return {path: facts for path, facts in found.items() if OWN.encode() not in path}


def write_at(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def kinds(report):
    return sorted(finding["kind"] for finding in report["findings"])
