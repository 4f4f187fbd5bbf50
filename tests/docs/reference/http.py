"""The reference of the HTTP API, from the comments in the contract."""

import subprocess
import sys
import tempfile
from pathlib import Path

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet

from tests.docs.pages import ROOT
from tests.docs.reference.markdown import document, prose, table
from tonari._wire.rpc import RPCS

INTRODUCTION = """\
A server that was started with `--http` takes each call below as a `POST` to
`/tonari.v1.SearchService/NAME`, with the request as JSON or as protobuf. gRPC has the same calls
and messages. `GET /healthz` is the health check, and `GET /` is the
[console](../guides/console.md).

The tables give each field's name in JSON. A request may also spell it as the descriptions do, with
underscores. A reply leaves out fields that are zero or empty, writes an `int64` as a string, and
writes `bytes` in base64. [Transports](../guides/transports.md) has examples, and the
[server's reference](server.md) has the errors and limits."""

# The numbers by which a descriptor's comments say what they belong to.
MESSAGE, ENUM, SERVICE, MEMBER = 4, 5, 6, 2


def contract():
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "set")
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-Iproto", "--include_source_info"]
        subprocess.run([*protoc, f"-o{output}", "tonari/v1/search.proto"], cwd=ROOT, check=True)
        return FileDescriptorSet.FromString(output.read_bytes()).file[0]


def link(full_name):
    name = full_name.rpartition(".")[2]
    plain = {"Struct": "a JSON object", "Value": "a string or a number"}
    return plain.get(name) or f"[{name}](#{name.lower()})"


def type_of(field, message):
    for entry in message.nested_type:
        if field.type_name.endswith(f".{entry.name}"):
            return f"map of {type_of(entry.field[1], entry)}"
    scalar = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    name = link(field.type_name) if field.type_name else scalar
    return f"list of {name}" if field.label == field.LABEL_REPEATED else name


def page():
    file = contract()
    comments = {tuple(it.path): it.leading_comments for it in file.source_code_info.location}

    def said(*path):
        return prose("\n".join(map(str.strip, comments[path].splitlines())))

    calls = [
        (
            f"`{it.name}`",
            said(SERVICE, 0, MEMBER, at) + " It needs a write token." * RPCS[it.name].writes,
            f"{link(it.input_type)}, {link(it.output_type)}",
        )
        for at, it in enumerate(file.service[0].method)
    ]
    parts = ["## Calls", said(SERVICE, 0), table(("Call", "What it does", "Messages"), calls)]
    parts.append("## Messages")
    for number, message in enumerate(file.message_type):
        rows = [
            (f"`{it.json_name}`", type_of(it, message), said(MESSAGE, number, MEMBER, at))
            for at, it in enumerate(message.field)
            if not it.options.deprecated
        ]
        for at, choice in enumerate(message.oneof_decl):
            rivals = [it for it in message.field if it.HasField("oneof_index")]
            names = [f"`{it.json_name}`" for it in rivals if it.oneof_index == at]
            if not choice.name.startswith("_"):
                rows.append(("", "", f"At most one of {', '.join(names)} is set."))
        parts += [f"### {message.name}", said(MESSAGE, number)]
        parts.append(table(("Field", "Type", "Meaning"), rows))
    for number, enum in enumerate(file.enum_type):
        rows = [(f"`{it.name}`", said(ENUM, number, MEMBER, n)) for n, it in enumerate(enum.value)]
        parts += [f"### {enum.name}", said(ENUM, number), table(("Value", "Meaning"), rows)]
    return document("The HTTP API", "search.proto", INTRODUCTION, *parts)
