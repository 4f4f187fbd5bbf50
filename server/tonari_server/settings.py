"""What a server is told. Each field is an option of `tonari serve` or `tonari route`."""

import json
from dataclasses import asdict, dataclass, field
from typing import Self, TypeAlias

from tonari.client import DEFAULT_ADDRESS

# A worker is one core. Its libraries would start a thread for each of the machine's.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

Held: TypeAlias = dict[str, tuple[str, int]]
"""The version of each of a worker's indexes, by name, and for a shard how many there are."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The most that one call may ask for, and that may wait."""

    max_topn: int = 1_000_000
    """Results of one query, `offset` included. Asking for more than the index holds is no error."""
    max_inputs: int = 10_000
    """Keys and vectors in one query's `positive` and `negative`."""
    max_keys: int = 2_000_000
    """Keys in one call's `exclude` and `allow`, or to look up, or in one change to a set."""
    max_batch: int = 10_000
    """Queries in one call."""
    max_message_mb: int = 64
    max_work: int = 10_000_000_000
    """Rows that one call may cost, as its RPC declares it: an exact scan costs every row."""
    max_queued: int = 256
    """Calls that may wait in each lane of a worker."""
    max_uploads: int = 16
    """Large requests that a worker receives at once."""
    max_wait: float = 2.0
    """Seconds that a new call may be expected to wait."""


@dataclass(frozen=True, kw_only=True)
class Access:
    """What a caller must prove."""

    tls_cert: str | None = None
    tls_key: str | None = None
    tls_client_ca: str | None = None
    read_tokens: list[str] = field(default_factory=list, repr=False)
    write_tokens: list[str] = field(default_factory=list, repr=False)
    insecure: bool = False
    allow_origins: list[str] = field(default_factory=list)
    allow_hosts: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Route:
    """How a router reaches its shard servers."""

    shards: list[list[str]]
    """The addresses of each shard's replicas."""
    index: str | None = None
    token: str | None = field(default=None, repr=False)
    tls: bool = False
    ca: str | None = None
    cert: str | None = None
    cert_key: str | None = None


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything that a worker needs to start."""

    indexes: list[str] = field(default_factory=list)
    shard: int | None = None
    shards: int | None = None
    route: Route | None = None
    """This is set for a router, which has no indexes of its own."""
    listen: str = DEFAULT_ADDRESS
    http: str | None = None
    idle_timeout: int = 75
    """Seconds for which an idle HTTP connection is kept. Most proxies close theirs after 60."""
    grpc_stack: str = "grpcio"
    workers: int = 1
    sets: str | None = None
    engine: str = "kernel"
    compact: str | None = None
    """The function that compacts, as `module:name`. A worker itself never imports the builder."""
    grace: float = 30.0
    """Seconds for which a replaced version stays open, and calls may finish after SIGTERM."""
    metrics: str | None = None
    recall_cpu: float = 0.02
    """The share of a worker's time that the live recall gauge may take."""
    log_json: bool = False
    limits: Limits = Limits()
    access: Access = field(default_factory=Access)
    held: Held | None = None
    """This is no option. It is what the worker that this one replaces was serving."""

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        fields = json.loads(text)
        limits, access = Limits(**fields.pop("limits")), Access(**fields.pop("access"))
        fields["route"] = fields["route"] and Route(**fields["route"])
        return cls(**fields, limits=limits, access=access)
