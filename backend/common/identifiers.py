"""Identifiers of observations, selections, marks and proposals, and a bounded store keyed by them."""

from collections import Counter

from backend.common.errors import make_refused_error
from backend.common.refusal_codes import RefusalCode


def get_root_id(proposal_id: str) -> str:
    """Return the id that a proposal shares with all its revisions: "p4" for "p4.2"."""
    return proposal_id.partition(".")[0]


class IdGenerator:
    """Generator of unique sequential ids, with one counter for each prefix."""

    def __init__(self, counts: dict[str, int] | None = None) -> None:
        self.counts = Counter(counts)

    def generate_id(self, prefix: str) -> str:
        """Return the next id for `prefix`: "s1", "s2", … for "s"."""
        self.counts[prefix] += 1
        return f"{prefix}{self.counts[prefix]}"


class LruStore[T]:
    """Store of at most `capacity` items by id, which evicts the least recently used item."""

    def __init__(self, item_type_name: str, advice: str, capacity: int) -> None:
        self._item_type_name = item_type_name
        self._advice = advice
        self._capacity = capacity
        self._items: dict[str, T] = {}

    def put_item(self, key: str, item: T) -> T:
        """Store `item` under `key` and return it."""
        self._items[key] = item
        if len(self._items) > self._capacity:
            del self._items[next(iter(self._items))]
        return item

    def get_item(self, key: str) -> T:
        """Return the item stored under `key`. Raise `RefusedError` if it is unknown or was evicted."""
        if key not in self._items:
            raise make_refused_error(
                RefusalCode(f"unknown_{self._item_type_name}"),
                f"There is no {self._item_type_name} {key!r}.",
                self._advice,
            )
        self._items[key] = self._items.pop(key)  # mark as most recently used
        return self._items[key]
