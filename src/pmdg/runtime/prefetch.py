"""Prefetching in a thread pool."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


def prefetched(
    prepare: Callable[[Job], Result], jobs: Iterable[Job], threads: int, ahead: int | None = None
) -> Generator[Result]:
    """`map(prepare, jobs)`, at most `ahead` jobs early (default: one per thread).

    A job's exception is raised when its result is due.
    """
    pool = ThreadPoolExecutor(threads, thread_name_prefix="pmdg-loader")
    pending: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            pending.append(pool.submit(prepare, job))
            if len(pending) > (ahead or threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
