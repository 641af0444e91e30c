"""A limit on what all requests hold together, which large ones cannot use up for small ones."""

from scorer.errors import Overloaded


class Pool:
    def __init__(self, limit: int, contents: str, flag: str) -> None:
        self._limit = limit
        self._contents = contents
        self._flag = flag
        self._held: dict[object, int] = {}
        self.total = 0

    def admit(self, holder: object, size: int) -> None:
        """Raises unless there is room. Requests take turns, so another one delays this one by at
        most this one's own size, and counts against it for no more. Its own size counts up to half
        the limit, so that the largest does not have to find the service idle."""
        if self.total + size <= self._limit:
            return
        ahead = sum(min(held, size) for other, held in self._held.items() if other is not holder)
        if ahead + min(size, self._limit // 2) > self._limit:
            raise Overloaded(
                f"The service is full: {self.total:,} {self._contents} and this request adds "
                f"{size:,}; the limit is {self._limit:,} ({self._flag}). Retry shortly.",
                code="overloaded",
            )

    def hold(self, holder: object, size: int) -> None:
        """In place of what it held before."""
        self.total += size - self._held.pop(holder, 0)
        if size:
            self._held[holder] = size
