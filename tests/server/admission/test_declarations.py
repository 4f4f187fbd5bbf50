"""An RPC's declaration is all that access, limits, metrics and the client need."""

import runpy
import shutil
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import pytest

from harness import probes
from harness.fleet import shard_servers
from harness.programs import Server
from tests.samples import clustered, names
from tonari import AuthenticationError, Client, LimitError, PermissionDeniedError
from tonari._core.steps import run
from tonari._wire.rpc import RPCS
from tonari.v1 import search_pb2 as pb
from tonari_builder import build
from tonari_index.search import backend
from tonari_index.shards import lookups
from tonari_server.backends.about import AboutServer

THROWAWAY = Path(__file__).with_name("throwaway.py")
GUARDS = {"TONARI_READ_TOKEN": "reader", "TONARI_WRITE_TOKEN": "writer"}
LIMITS = ("--max-keys", 20, "--max-work", 1_000)


@pytest.fixture
def declared():
    with ExitStack() as stack:
        for table in (RPCS, backend._HANDLERS, lookups._HANDLERS):
            stack.enter_context(mock.patch.dict(table))
        yield runpy.run_path(THROWAWAY)


@pytest.fixture(scope="module", params=["serve", "route"])
def guarded(request, tmp_path_factory):
    """A real server that has loaded the throwaway RPCs, and differs in nothing else."""
    folder = tmp_path_factory.mktemp("throwaway")
    shutil.copy(THROWAWAY, folder / "sitecustomize.py")
    build(clustered(100, 8), folder / "shop", keys=names(100), shards=2)
    with ExitStack() as stack:
        targets = [folder / "shop"]
        if request.param == "route":
            targets = [it.address for it in stack.enter_context(shard_servers(*targets, [0, 1]))]
        options = {"command": request.param, "env": GUARDS | {"PYTHONPATH": str(folder)}}
        yield stack.enter_context(Server(*targets, *LIMITS, *probes.METRICS, **options))


def ask(server, rpc, keys, token):
    with Client(server.address, token=token) as client:
        return run(client._backend.answer(rpc, keys))


def test_a_new_rpc_is_under_the_token_check(guarded, declared):
    shout, scribble = declared["SHOUT"], declared["SCRIBBLE"]
    assert ask(guarded, shout, ["a"], "reader") == ask(guarded, scribble, ["a"], "writer") == ["A"]
    for token in (None, "guess"):
        with pytest.raises(AuthenticationError):
            ask(guarded, shout, ["a"], token)
    with pytest.raises(PermissionDeniedError):
        ask(guarded, scribble, ["a"], "reader")


def test_a_new_rpc_is_under_the_limits_and_in_the_metrics(guarded, declared):
    assert ask(guarded, declared["SHOUT"], ["a"] * 9, "reader") == ["A"] * 9
    for keys, limit in {10: "--max-work", 21: "--max-keys"}.items():
        with pytest.raises(LimitError, match=limit):
            ask(guarded, declared["SHOUT"], ["a"] * keys, "reader")
    assert probes.metric(guarded, "tonari_calls_total", rpc="Shout", code=LimitError.code) == 2


def test_an_rpc_must_declare_its_cost_and_whether_it_writes(declared):
    stated = vars(type(declared["SHOUT"]))
    for omitted in ("cost", "writes"):
        rest = {name: it for name, it in stated.items() if name != omitted and name[0] != "_"}
        with pytest.raises(TypeError, match=omitted):
            type("Forgetful", (declared["Rpc"],), rest)()


def test_the_declarations_are_the_protos_and_every_backend_answers_them():
    in_proto = {
        it.name: (getattr(pb, it.input_type.name), getattr(pb, it.output_type.name))
        for it in probes.SERVICE.methods
    }
    assert {name: (rpc.request, rpc.response) for name, rpc in RPCS.items()} == in_proto
    of_an_index = set(RPCS.values()) - AboutServer.rpcs
    assert set(backend._HANDLERS) == set(lookups._HANDLERS) == of_an_index
