"""Joins the other processes that torchrun started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist

from pmdg.errors import PmdgError
from pmdg.progress import console
from pmdg.runtime.ranks import Ranks


@contextmanager
def joined_ranks(device: torch.device) -> Iterator[Ranks]:
    """Initialises torch.distributed if needed, and yields the ranks. Only the first rank prints progress."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Ranks()
        return

    owns_group = not dist.is_initialized()
    if owns_group:
        _join(device)
    ranks = Ranks(dist.get_rank(), dist.get_world_size())
    was_quiet, console.quiet = console.quiet, console.quiet or not ranks.is_first
    try:
        yield ranks
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and "gloo" not in str(error):
            raise
        raise PmdgError(f"Rank {ranks.index} lost contact with another process: {error}") from error
    finally:
        console.quiet = was_quiet
    # Skipped after an error, because it could wait for ever for a rank that has died.
    if owns_group:
        dist.destroy_process_group()


def _join(device: torch.device) -> None:
    store, rank, size = next(dist.rendezvous("env://"))
    # torchrun keeps its store across restarts, and with it the addresses of the processes that died.
    attempt = dist.PrefixStore(f"attempt-{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
    dist.init_process_group(
        "nccl" if device.type == "cuda" else "gloo",
        store=attempt,
        rank=rank,
        world_size=size,
        device_id=device if device.type == "cuda" else None,
    )
