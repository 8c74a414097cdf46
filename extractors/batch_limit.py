"""A batch size that falls when the device runs out of memory."""

import errno
import logging
from collections.abc import Callable
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")


class BatchLimit:
    def __init__(self, size: int) -> None:
        self.size = size

    def run(self, work: Callable[[list[Any]], Result], items: Any) -> Result:
        """Gives `work` the items in slices that fit, starting over with smaller ones if need be."""
        while True:
            size = min(self.size, len(items)) or 1
            try:
                return work([items[start : start + size] for start in range(0, len(items), size)])
            except torch.OutOfMemoryError as error:
                if size == 1:
                    raise OSError(errno.ENOMEM, "a batch of one does not fit the GPU") from error
            self.size = (size + 1) // 2
            logging.getLogger(__name__).warning("Out of GPU memory: batches of %d now.", self.size)
            torch.cuda.empty_cache()
