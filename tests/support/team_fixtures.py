"""Fixtures of the tests of roles and invitations, which their modules load as a plug-in."""

import pytest

from support.team import Team


@pytest.fixture
def crew(volume, new_folder):
    """The Team of a new volume, whose founder is alice."""
    return Team(volume, new_folder("team"))


@pytest.fixture
def mount_person(crew, mount_share):
    """mount_person(person, ...) gives a Mount, which caches no attributes unless given options."""

    def make(person, options="actimeo=0", **more):
        return mount_share(crew.share, person.access, options, **more)

    return make
