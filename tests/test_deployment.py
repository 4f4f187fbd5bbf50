"""The Kubernetes manifests fit its schemas, each other and the command."""

import re
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import typer
import yaml

from tonari_cli.main import app
from tonari_index.format.residency import parse_size
from tonari_index.storage.address import is_address

ROOT = Path(__file__).parents[1]
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text())
OBJECTS = {
    f"{it['kind']}/{it['metadata']['name']}": it
    for path in sorted(ROOT.glob("deploy/*.yaml"))
    for it in yaml.safe_load_all(path.read_text())
}
WORKLOADS = [name for name, it in OBJECTS.items() if "template" in it["spec"]]
SERVERS = [name for name in WORKLOADS if "router" not in name]
# The first in which a pod's label with its index is stable.
KUBERNETES = "1.32"


def pod_of(name):
    return OBJECTS[name]["spec"]["template"]


def parsed(name, monkeypatch):
    """The command of the workload's container, and the values of its parameters."""
    (container,) = pod_of(name)["spec"]["containers"]
    command = typer.main.get_command(app).commands[container["args"][0]]
    variables = {it.envvar for it in command.params}
    variables |= {"TONARI_TOKEN", "TONARI_READ_TOKEN", "TONARI_WRITE_TOKEN"}
    for variable in container["env"]:
        assert variable["name"] in variables
        monkeypatch.setenv(variable["name"], "0")
    return container, command.make_context("tonari", container["args"][1:]).params


@pytest.mark.parametrize("name", OBJECTS)
def test_an_object_fits_its_schema(name):
    kubernetes_validate.validate(OBJECTS[name], KUBERNETES, strict=True)


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_runs_real_options_and_is_reached_where_it_listens(name, monkeypatch):
    container, options = parsed(name, monkeypatch)
    service = OBJECTS[f"Service/{pod_of(name)['metadata']['labels']['app']}"]["spec"]
    assert service["selector"].items() <= pod_of(name)["metadata"]["labels"].items()
    ports = {container[it]["grpc"]["port"] for it in container if it.endswith("Probe")}
    assert ports == {service["ports"][0]["port"]} == {int(options["listen"].rpartition(":")[2])}
    assert options["grace"] < pod_of(name)["spec"]["terminationGracePeriodSeconds"]
    assert str(options["workers"]) == container["resources"]["requests"]["cpu"]


@pytest.mark.parametrize("name", SERVERS)
def test_a_server_reads_a_bucket_into_a_cache_of_its_own_within_its_memory(name, monkeypatch):
    (container, options), pod = parsed(name, monkeypatch), pod_of(name)["spec"]
    assert [is_address(it) for it in options["index_dirs"]] == [True]
    assert [list(it) for it in container["envFrom"]] == [["secretRef"]]
    assert [it["name"] for it in container["env"] if "value" in it] == []
    (mount,) = container["volumeMounts"]
    assert mount == {"name": mount["name"], "mountPath": options["cache"]}
    claims = OBJECTS[name]["spec"].get("volumeClaimTemplates", [])
    own = [it["name"] for it in pod.get("volumes", []) if "emptyDir" in it]
    assert own + [it["metadata"]["name"] for it in claims] == [mount["name"]]
    assert f":{pod['securityContext']['fsGroup']}\n" in (ROOT / "Dockerfile").read_text()
    limit = int(container["resources"]["limits"]["memory"].removesuffix("Gi")) << 30
    assert parse_size(options["memory"]) <= 0.75 * limit


def test_the_router_names_every_shard_server_in_order(monkeypatch):
    copies = [it for it in OBJECTS.values() if it["kind"] == "StatefulSet"]
    (count,) = {it["spec"]["replicas"] for it in copies}
    pods = [
        ",".join(f"{it['metadata']['name']}-{n}.{it['spec']['serviceName']}:50051" for it in copies)
        for n in range(count)
    ]
    assert list(parsed("Deployment/tonari-router", monkeypatch)[1]["shards"]) == pods
    for it in copies:
        assert parsed(f"StatefulSet/{it['metadata']['name']}", monkeypatch)[1]["shards"] == count


@pytest.mark.parametrize("name", WORKLOADS)
def test_dead_shards_or_a_lost_log_make_a_pod_unready_but_do_not_restart_it(name):
    (container,) = pod_of(name)["spec"]["containers"]
    assert "service" not in container["readinessProbe"]["grpc"]
    assert container["livenessProbe"]["grpc"]["service"] == "liveness"


def test_the_image_is_given_every_package():
    packages = SETTINGS["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    for needed in (*packages, SETTINGS["project"]["readme"], "pyproject.toml", "hatch_build.py"):
        assert f"!{Path(needed).parts[0]}" in lines


def test_the_image_has_the_extras_that_the_manifests_need():
    extras = SETTINGS["project"]["optional-dependencies"]
    assert '"/source[all]"' in (ROOT / "Dockerfile").read_text()
    assert {"buckets", "redis"} <= set(re.findall(r"\w+", extras["all"][0]))
