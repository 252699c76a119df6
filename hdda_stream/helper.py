"""A second thread that works through tasks in order."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor, Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Helper(Executor):
    """Unlike a ThreadPoolExecutor, it still takes tasks after the main thread has returned."""

    def __init__(self, name: str) -> None:
        self._tasks: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def submit(self, task: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._tasks.put((future, partial(task, *args, **kwargs)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._tasks.put(None)
        if wait:
            self._thread.join()

    def _work(self) -> None:
        for future, task in iter(self._tasks.get, None):
            try:
                future.set_result(task())
            except BaseException as error:
                future.set_exception(error)


def ahead(items: Iterator[T], depth: int, name: str) -> Generator[T, None, None]:
    """The items, none of which is None, made on a helper up to `depth` before their turn."""
    with Helper(name) as helper:
        coming = deque(helper.submit(next, items, None) for _ in range(depth))
        while (item := coming.popleft().result()) is not None:
            coming.append(helper.submit(next, items, None))
            yield item
