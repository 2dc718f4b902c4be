"""Contents for files: random bytes, or with --compress bytes that mostly compress."""

import os
import random

from support.mount import Volume
from support.stored import count_compressed_runs

STRETCH_BYTES_MAX = 200_000


def compressible(size, chance=None):
    """Stretches whose bytes have 1 to 8 random bits, so that runs take any number of places."""
    chance = chance or random.Random(os.urandom(8))
    data = bytearray()
    while len(data) < size:
        mask = (1 << chance.choice([1, 2, 2, 3, 4, 6, 8] if data else [1, 2, 4])) - 1
        length = min(size - len(data), chance.randint(1, STRETCH_BYTES_MAX))
        data += chance.randbytes(length).translate(bytes(n & mask | 64 & ~mask for n in range(256)))
    return bytes(data)


def note_runs(volume):
    """Whether it has a compressed run, or had at an earlier call. For tests that delete files."""
    if Volume.compresses and not volume.has_had_runs:
        volume.has_had_runs = count_compressed_runs(volume.stored) > 0
    return volume.has_had_runs


def filling(size, chance=None):
    if Volume.compresses:
        return compressible(size, chance)
    return chance.randbytes(size) if chance else os.urandom(size)
