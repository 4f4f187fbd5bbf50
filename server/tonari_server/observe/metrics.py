"""What a worker reports. This one reports nothing; prometheus.py holds the one that does."""

from tonari._wire.rpc import Answer


class Metrics:
    """The events that a worker counts, each of which this one ignores."""

    enabled = False

    def called(self, rpc: str, code: str, reason: str, seconds: float) -> None: ...

    def answered(self, index: str, answer: Answer) -> None: ...

    def serving(self, index: str, version: str, created: str) -> None: ...

    def swapped(self, index: str) -> None: ...

    def swap_failed(self, index: str) -> None: ...

    def following(self, index: str, changes: int, lag: float) -> None: ...

    def audited(self, index: str, total: float, samples: int) -> None: ...


class MetricFiles:
    """Where workers keep their counts for the endpoint. Without an endpoint, nowhere."""

    def new_folder(self) -> dict[str, str]:
        """For one worker. Returns the variables that tell it of the folder."""
        return {}

    def adopt(self, variables: dict[str, str]) -> None:
        """Once that worker serves."""

    def forget(self, variables: dict[str, str]) -> None:
        """Once it has ended."""
