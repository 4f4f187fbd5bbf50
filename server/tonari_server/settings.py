"""What a server is told. Its fields declare the options of `tonari serve` and `tonari route`."""

import json
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Literal, Self, TypeAlias

from tonari.client import DEFAULT_ADDRESS
from tonari.query import with_flag

# A worker is one core. Its libraries would start a thread for each of the machine's.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
DAY = 86_400

serving_flag = partial(with_flag, panel="Serving", variable=True)
access_flag = partial(with_flag, panel="Access", variable=True)
watching_flag = partial(with_flag, panel="Watching", variable=True)
shards_flag = partial(with_flag, panel="Reaching the shards", variable=True)
_limit = partial(with_flag, panel="Limits", variable=True, min=1)

Held: TypeAlias = dict[str, tuple[str, int]]
"""The version of each of a worker's indexes, by name, and for a shard how many there are."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The most that one call may ask for, and that may wait."""

    max_topn: int = _limit(1_000_000, "Results of a query.")
    """`offset` is included. Asking for more than the index holds is no error."""
    max_inputs: int = _limit(10_000, "Inputs of a query.")
    max_keys: int = _limit(2_000_000, "Keys to exclude, allow, look up or store.")
    max_batch: int = _limit(10_000, "Queries of a call, or texts to embed.")
    max_message_mb: int = _limit(64, "The size of a request.", max=2047)
    max_work: int = _limit(10_000_000_000, "Rows that a call may cost.")
    """Each RPC declares its cost: an exact scan costs every row."""
    max_queued: int = _limit(256, "Calls waiting in a lane of a worker.")
    max_uploads: int = _limit(16, "Large requests that a worker receives at once.")
    max_wait: float = _limit(2.0, "Seconds of queue past which calls are shed.", min=0, max=DAY)


@dataclass(frozen=True, kw_only=True)
class Access:
    """What a caller must prove."""

    tls_cert: str | None = access_flag(None, "The server's certificate.")
    tls_key: str | None = access_flag(None, "Its key.")
    tls_client_ca: str | None = access_flag(None, "Demand client certificates from this authority.")
    read_tokens: list[str] = field(default_factory=list, repr=False)
    write_tokens: list[str] = field(default_factory=list, repr=False)
    insecure: bool = access_flag(False, "Listen beyond loopback with neither TLS nor tokens.")
    allow_origins: list[str] = field(default_factory=list)
    allow_hosts: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Route:
    """How a router reaches its shard servers."""

    shards: list[list[str]] = field(default_factory=list)
    """The addresses of each shard's replicas."""
    index: str | None = shards_flag(None, "Which of their indexes.")
    token: str | None = field(default=None, repr=False)
    tls: bool = shards_flag(False, "Use TLS, trusting the public authorities.")
    ca: str | None = shards_flag(None, "Use TLS, trusting this authority.")
    cert: str | None = shards_flag(None, "The router's client certificate.")
    cert_key: str | None = shards_flag(None, "That certificate's key.")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything that a worker needs to start."""

    indexes: list[str] = field(default_factory=list)
    shard: int | None = None
    shards: int | None = None
    route: Route | None = None
    """This is set for a router, which has no indexes of its own."""
    listen: str = serving_flag(DEFAULT_ADDRESS, "HOST:PORT for gRPC; 0 picks a port.")
    http: str | None = serving_flag(None, "HOST:PORT for HTTP, in JSON or protobuf.")
    idle_timeout: int = serving_flag(75, "Seconds to keep an idle HTTP connection.", min=1, max=DAY)
    """Most proxies close their idle connections after 60 seconds."""
    grpc_stack: Literal["grpcio", "native"] = serving_flag(
        "grpcio", "What serves gRPC. native is faster, and younger."
    )
    workers: int = serving_flag(1, "Processes; one a core.", min=1, max=256)
    sets: str | None = None
    engine: str = "kernel"
    memory: str | None = None
    """The bound for all the indexes together. Workers share what they hold of them."""
    cache: str | None = None
    """Where it keeps the files of indexes that are in a bucket."""
    compact: bool = True
    """Whether it may seal and merge the segments of its live indexes."""
    grace: float = serving_flag(
        30.0, "Seconds left to a replaced version, and after SIGTERM.", min=0, max=DAY
    )
    metrics: str | None = watching_flag(None, "HOST:PORT for Prometheus.")
    recall_cpu: float = 0.02
    """The share of a worker's time that the live recall gauge may take."""
    log_json: bool = watching_flag(False, "Log one JSON object a line.")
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
