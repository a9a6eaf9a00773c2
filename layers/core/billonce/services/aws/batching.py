"""Batches items from many threads onto a small pool of sender threads."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait


class Batcher[Item, Result]:
    """There is no linger time: an idle sender dequeues all it can, up to the batch limits."""

    def __init__(
        self,
        send: Callable[[list[Item]], Sequence[Result]],
        *,
        senders: int,
        most_items: int,
        most_bytes: int,
    ) -> None:
        self._send = send
        self._max_items = most_items
        self._max_bytes = most_bytes
        self._senders = ThreadPoolExecutor(senders, thread_name_prefix="billonce-batch")
        self._queue: deque[tuple[Item, int, Future[Result]]] = deque()
        self._dequeue_lock = threading.Lock()

    def submit_and_wait(self, item: Item, size: int, timeout_seconds: float) -> Result | None:
        """Return `None`, and never send `item`, if it is still queued after `timeout_seconds`."""
        result: Future[Result] = Future()
        self._queue.append((item, size, result))
        self._senders.submit(self._send_next_batch)
        wait([result], timeout_seconds)
        return None if result.cancel() else result.result()

    def close(self) -> None:
        self._senders.shutdown()

    def _send_next_batch(self) -> None:
        if not (batch := self._dequeue_batch()):
            return
        try:
            results = list(zip(batch, self._send(list(batch.values())), strict=True))
        except BaseException as error:
            for future in batch:
                future.set_exception(error)
        else:
            for future, result in results:
                future.set_result(result)

    def _dequeue_batch(self) -> dict[Future[Result], Item]:
        batch: dict[Future[Result], Item] = {}
        remaining_bytes = self._max_bytes
        with self._dequeue_lock:
            while self._queue and len(batch) < self._max_items:
                item, size, future = self._queue[0]
                if batch and size > remaining_bytes:
                    break
                self._queue.popleft()
                if future.set_running_or_notify_cancel():
                    batch[future] = item
                    remaining_bytes -= size
        return batch
