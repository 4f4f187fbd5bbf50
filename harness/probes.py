"""Look at a running server from outside: its processes, its metrics and its bare RPCs."""

import os
import re
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from harness.http_probes import HttpChannel
from tonari.v1 import search_pb2 as pb

SERVICE = pb.DESCRIPTOR.services_by_name["SearchService"]
METRICS = ("--metrics", "127.0.0.1:0")

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _stat(pid):
    """Return the fields after the process's name, or none once it has ended."""
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        if fields[0] != "Z":
            return fields
    return []


def is_running(pid):
    return bool(_stat(pid))


def workers(server):
    pids = [int(it.name) for it in Path("/proc").glob("[0-9]*")]
    return sorted(pid for pid in pids if _stat(pid)[1:2] == [str(server.process.pid)])


def megabytes(pid, field="VmRSS"):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) * 1024 / 1e6


def open_files(pid):
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def mapped_versions(pid):
    return set(re.findall(r"/versions/(\d+-[0-9a-f]{16})/", Path(f"/proc/{pid}/maps").read_text()))


def cpu_seconds(pid):
    """Read the CPU time of all of a process's threads, by the id of clock_getcpuclockid()."""
    return time.clock_gettime(~pid << 3 | 2)


def pin(pid, core):
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), {core})


def scrape(server):
    url = re.search(r"http://\S+/metrics", server.log)[0]
    with _DIRECT.open(url, timeout=60) as reply:
        families = text_string_to_metric_families(reply.read().decode())
    return [sample for family in families for sample in family.samples]


def metric(server, name, **labels):
    """Add up the samples that have those labels."""
    matching = (it for it in scrape(server) if labels.items() <= it.labels.items())
    return sum(it.value for it in matching if it.name == name)


def channel(address, kind=grpc):
    """Open a channel with a connection of its own, and none of the client's retries."""
    if "://" in address:
        return HttpChannel(address)
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", -1)]
    return kind.insecure_channel(address, options)


def method(connection, name):
    """Return that RPC as a function which takes and gives bytes."""
    return connection.unary_unary(f"/{SERVICE.full_name}/{name}")


def status(call, *arguments, **options):
    try:
        call(*arguments, **{"timeout": 60} | options)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def health(connection, service="", timeout=60):
    if isinstance(connection, HttpChannel):
        return connection.health(timeout)
    request = health_pb2.HealthCheckRequest(service=service)
    reply = health_pb2_grpc.HealthStub(connection).Check(request, timeout=timeout)
    return reply.ServingStatus.Name(reply.status)


def one_query(key, index="", **fields):
    query = pb.Query(positive=[{"key": key}], **fields)
    return pb.MostSimilarRequest(index=index, query=query).SerializeToString()


def exact_batch(size, index=""):
    queries = [pb.Query(positive=[{"key": f"k{row}"}], exact=True) for row in range(size)]
    return pb.BatchMostSimilarRequest(index=index, queries=queries).SerializeToString()
