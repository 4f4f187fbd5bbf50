"""The approximate search over FAISS's lists: by the C kernel, or through FAISS's own API."""

from typing import Protocol

from tonari_index.format.manifest import StopRule
from tonari_index.native.kernel import Listing, Page, Probe


class Engine(Protocol):
    """Finds a shortlist in the lists, and scores it exactly. Threads may share one."""

    @property
    def name(self) -> str: ...

    @property
    def list_count(self) -> int: ...

    @property
    def rule(self) -> StopRule: ...

    def under(self, rule: StopRule) -> "Engine": ...

    def listing(self, dot: bool, /) -> Listing: ...

    def search(self, probe: Probe, most_rescored: int, deepest: int) -> Page | None:
        """A full page, or else `None` to give way to a scan.

        It does so if it would cost more than scoring `most_rescored` scattered rows, or if more
        than `deepest` rows, eligible or not, seem to score above the page.
        """
