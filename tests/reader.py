"""Turn a copy of a stored volume into plain files, using no code of rtnfs.

It follows docs/reference/format.md and docs/reference/keys.md, and needs python3-cryptography and
python3-argon2, and python3-zstandard for compressed files.
It stops at the first damage or rollback, where `rtnfs decrypt` would carry on. Blocks that are
sealed to other people are listed, and left as holes.
"""

import argparse
import os
import resource
import stat
import sys
from contextlib import contextmanager
from pathlib import Path

from support import keys
from support.published import Outdated, Published
from support.stored import BLOCK, open_root

OTHER, WRONG_KEY, DAMAGED, DENIED = 1, 3, 6, 7


@contextmanager
def short_path(directory):
    """Give another path to a directory, so that paths do not grow with the depth."""
    fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield Path(f"/proc/self/fd/{fd}")
    finally:
        os.close(fd)


def set_attributes(stored, path, suid):
    if os.geteuid() == 0:
        os.lchown(path, stored.uid, stored.gid)
    # An ACL can take away the right to set the others.
    for name, value in sorted(stored.xattrs().items(), key=lambda x: x[0].startswith("system.")):
        if suid or not name.startswith("security."):
            os.setxattr(path, name, value, follow_symlinks=False)
    withheld = 0 if suid or stat.S_ISDIR(stored.mode) else stat.S_ISUID | stat.S_ISGID
    if not stat.S_ISLNK(stored.mode):
        os.chmod(path, stat.S_IMODE(stored.mode) & ~withheld)
    os.utime(path, ns=(stored.atime_ns, stored.mtime_ns), follow_symlinks=False)


class Extraction:
    """`names` is the way to the object in hand."""

    def __init__(self, suid):
        self.suid = suid
        self.published = None
        self.names = []
        self.met_sealed = False
        self._linked = {}

    def where(self):
        return repr("/" + "/".join(self.names))

    def _file(self, stored, path):
        with path.open("xb") as file:
            for index, entry in stored.leaves():
                file.seek(index * BLOCK)
                try:
                    file.write(stored.open_block(index, entry))
                except keys.Sealed:
                    print(f"sealed: {self.where()}: block {index}")
                    self.met_sealed = True
            file.truncate(stored.size)

    def _object(self, stored, path):
        if stored.id in self._linked:
            fd = self._linked[stored.id]
            # Only with a descriptor does Python call linkat, which can follow the link in /proc.
            os.link(f"/proc/self/fd/{fd}", path, src_dir_fd=fd, follow_symlinks=True)
            return
        if stat.S_ISDIR(stored.mode):
            self.directory(stored, path)
            return
        if stat.S_ISREG(stored.mode):
            self._file(stored, path)
        elif stat.S_ISLNK(stored.mode):
            os.symlink(stored.target(), path)
        elif not self.suid and (stat.S_ISCHR(stored.mode) or stat.S_ISBLK(stored.mode)):
            print(f"needs --suid: {self.where()}: the device file")
            return
        else:
            os.mknod(path, stat.S_IFMT(stored.mode) | 0o600, os.makedev(*stored.device))
        set_attributes(stored, path, self.suid)
        if stored.links > 1:
            self._linked[stored.id] = os.open(path, os.O_PATH | os.O_NOFOLLOW)

    def directory(self, stored, path):
        path.mkdir()
        with short_path(stored.path) as stored.path, short_path(path) as inside:
            for name, entry in stored.listing().items():
                self.names.append(os.fsdecode(name))
                child = stored.child(name, *entry)
                self.published.check(child)
                self._object(child, inside / self.names[-1])
                self.names.pop()
        set_attributes(stored, path, self.suid)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stored", type=Path, help="the folder that holds rtnfs.volume")
    parser.add_argument("destination", type=Path, help="a folder to make")
    key = parser.add_mutually_exclusive_group(required=True)
    key.add_argument("--passfile", dest="key", type=Path, help="a passphrase or recovery key")
    key.add_argument("--identity", dest="key", type=Path, help="an age identity file")
    parser.add_argument("--volume-id", type=bytes.fromhex, help="refuse any other volume")
    parser.add_argument("--suid", action="store_true", help="keep set-id bits and device files")
    options = parser.parse_args()
    os.umask(0o077)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    sys.setrecursionlimit(1_000_000)
    extraction = Extraction(options.suid)
    try:
        typed = options.key.read_text("utf-8-sig").removesuffix("\n")
        if "AGE-SECRET-KEY-" in typed.upper() and not options.volume_id:
            parser.error("an identity needs --volume-id")
        record = (options.stored / "rtnfs.volume").read_bytes()
        root = open_root(keys.unlock(record, typed, options.volume_id), options.stored.resolve())
        extraction.published = Published(root.keys, root.path)
        extraction.published.check(root)
        extraction.directory(root, options.destination)
    except keys.WrongKey:
        code, why = WRONG_KEY, "this key opens no slot"
    except keys.NOT_AUTHENTIC as error:
        code, why = DAMAGED, f"damaged: {error!r}"
    except Outdated as error:
        code, why = DAMAGED, f"{error} has gone back"
    except keys.Newer as error:
        code, why = OTHER, f"{error} is of a later format"
    except OSError as error:
        code, why = OTHER, error
    else:
        return DENIED if extraction.met_sealed else 0
    print(f"reader: {extraction.where()}: {why}", file=sys.stderr)
    return code


if __name__ == "__main__":
    sys.exit(main())
