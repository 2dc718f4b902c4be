"""Fixtures of the transaction tests, which each of their modules loads as a plug-in."""

import shutil

import pytest

from support.transactions import Writer


@pytest.fixture
def connect(server, cleanup):
    """connect(user) gives another Writer with a session of its own."""
    return lambda user: cleanup.enter_context(Writer(server, user))


@pytest.fixture
def alice(connect):
    return connect("alice")


@pytest.fixture
def bob(connect):
    return connect("bob")


@pytest.fixture
def top(alice):
    """The root of a new volume of alice's, which everybody may write."""
    root = alice.make_volume()
    yield root
    shutil.rmtree(root.path)
