"""A server that has come from a backup."""

from support.commands import rtnfs
from support.server import Server, reserve_ports


class RestoredServer(Server):
    """At another path and port, and not yet started."""

    def __init__(self, home, backup, users):
        self.home, self.dir = home, home / "restored"
        self.port, self._claim = reserve_ports()
        self._expected, self._log_checked = {}, {"nfs": 0, "policy": 0}
        rtnfs("server", "restore", backup, self.dir, "--port", self.port)
        self.users = {}
        for name, user in users.items():
            profile = home / f"{name}.profile"
            rtnfs("server", "add-user", self.dir, name, "--profile", profile, "--reissue")
            self.users[name] = type(user)(name, user.principal, user.uid, user.gid, profile)
