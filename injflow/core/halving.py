"""Going on with fewer images at once where memory runs out."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from injflow.core.faults import lacked_memory

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass
class Halving:
    """`size` is the most rows to try at once. It stays halved for all later work, in every thread that shares this."""

    size: int

    def map(self, function: Callable[[range], T], rows: range) -> Iterator[tuple[range, T]]:
        """Consecutive parts of `rows`, each with its result. A lack of memory is raised only for a single row."""
        while part := rows[: self.size]:
            try:
                result = function(part)
            except Exception as error:
                if len(part) == 1 or not lacked_memory(error):
                    raise
                self.size = min(self.size, (len(part) + 1) // 2)
                log.info("Out of memory with %d images at once. Going on with %d.", len(part), self.size)
            else:
                yield part, result
                rows = rows[len(part) :]
