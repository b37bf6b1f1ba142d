"""Random streams keyed by seed, purpose and position, so that no draw depends on earlier ones."""

from hashlib import md5
from zlib import crc32

import numpy as np


def stream(seed: int, purpose: str, *place: int) -> np.random.Generator:
    """The stream for one `purpose` at one `place`, such as a step and a pseudo-domain."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(crc32(purpose.encode()), *place)))


def seed_hash(*arguments: object) -> int:
    """DomainBed's seed for `arguments`, which must be plain Python values: NumPy's print differently."""
    return int(md5(str(arguments).encode(), usedforsecurity=False).hexdigest(), 16) % 2**31
