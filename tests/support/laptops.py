"""A mount that keeps its disk cache, on a link that can be taken away."""

import shutil

import pytest

from support.waiting import wait_until


class Laptop:
    def __init__(self, mount, link):
        self.mount, self.link = mount, link

    def __truediv__(self, name):
        return self.mount / name

    def pin(self, name, **options):
        return self.mount.rtnfs("pin", self / name, **options)

    def await_current(self):
        self.mount.sync()
        wait_until(lambda: self.mount.status()["pins_current"], what="the pins to be current")

    def board(self):
        """Unmount, lose the link, and mount again, which needs no wait for a silence."""
        self.mount.unmount()
        self.link.unplug()
        self.mount.start()
        assert self.mount.status()["offline"]

    def arrive(self):
        self.link.plug_in()
        self.link.resume()
        wait_until(lambda: not self.mount.status()["offline"], 60, "the backlog to be delivered")
        self.mount.sync()

    def cached_files(self):
        return sorted(path for path in self.mount.cache.glob("rtnfs/*/*"))

    def delete_cache(self):
        shutil.rmtree(self.mount.cache, ignore_errors=True)

    def hits_and_misses(self):
        cache = self.mount.status()["disk_cache"]
        return cache["hit_bytes"], cache["miss_bytes"]


@pytest.fixture
def make_laptop(volume, mount_share, make_proxy):
    """make_laptop(access=alice's, delay=0, ...) takes the keywords of mount_share too."""

    def make(access=None, delay=0, **more):
        link = make_proxy(volume.server, delay)
        access = access or volume.quick_access()
        return Laptop(mount_share(volume.share, access, via=link, keeps_cache=True, **more), link)

    return make


@pytest.fixture
def laptop(make_laptop):
    return make_laptop()
