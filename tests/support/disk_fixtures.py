"""Fixtures of the crash and full-disk tests, which their modules load as a plug-in."""

import pytest

from support.disk import DiskServer


@pytest.fixture
def make_disk_server(cleanup, new_folder):
    """make_disk_server(size="256M") gives a DiskServer."""

    def make(**options):
        server = DiskServer(new_folder("disk"), **options)
        cleanup.callback(server.close)
        return server

    return make


@pytest.fixture
def disk_server(make_disk_server):
    return make_disk_server()
