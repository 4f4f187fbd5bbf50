"""The approximate search over FAISS's lists: by the C kernel, or through FAISS's own API."""

from typing import Protocol

from tonari_index.native.kernel import Page
from tonari_index.search.vectors import Probe


class Engine(Protocol):
    """Finds a shortlist in the lists, and scores it exactly. Threads may share one."""

    @property
    def name(self) -> str: ...

    @property
    def list_count(self) -> int: ...

    def search(self, probe: Probe, budget: int) -> Page | None:
        """A full page; or `None`, for a scan, as when more than `budget` rows need true scores."""
