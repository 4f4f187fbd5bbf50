"""Folders of tables that keep their replaced rows: the current table is read, or none."""

import json
import struct

import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, TableFeatures, write_deltalake

from harness import formats
from harness.formats import as_table, sample
from tonari_builder import SourceError, build
from tonari_sources.events.log import read_log
from tonari_sources.events.table import EventTable

K, V = sample(6, 4)
SIGNS = {
    "Iceberg": ["metadata/00001-a.metadata.json", "data/shop=a/{}.parquet"],
    "Hudi": [".hoodie/hoodie.properties", "shop=a/{}.parquet"],
    "Paimon": ["snapshot/snapshot-2", "shop=a/bucket-0/{}.parquet"],
    "DuckLake": ["nothing", "ducklake-{}.parquet"],
}


@pytest.mark.parametrize("kind", SIGNS)
def test_a_table_whose_log_is_not_read_is_refused(tmp_path, kind):
    table = tmp_path / "warehouse" / "shop"
    sign, part = (table / it for it in SIGNS[kind])
    for path in (sign, part):
        path.parent.mkdir(parents=True, exist_ok=True)
    sign.write_text("{}")
    for name, vectors in (("1-replaced", -V), ("2-current", V)):
        pq.write_table(as_table(K, vectors).append_column("user", [K]), str(part).format(name))
    index = tmp_path / "index"
    for folder in (table, table.parent, next(table.glob("**/shop=a"), table)):
        for use in (
            lambda it: build(it, index, key_column="key"),
            lambda it: build(it, index, shards=2),
            lambda it: build(V, index, keys=K, items=it),
            lambda it: read_log(EventTable(source=it)),
        ):
            with pytest.raises(SourceError, match=f"{kind} table .*Export its current rows"):
                use(folder)


def test_a_delta_table_is_read_only_from_its_own_folder(tmp_path, refusal):
    for vectors in (-V, V):
        rows = as_table(K, vectors).append_column("shop", [["a"] * 6])
        write_deltalake(tmp_path / "delta", rows, partition_by="shop", mode="overwrite")
    for folder in (tmp_path, tmp_path / "delta" / "shop=a"):
        assert "table's own folder" in refusal(folder)


def logged(path, version):
    lines = (path / "_delta_log" / f"{version:020}.json").read_text().splitlines()
    return {name: it for line in lines for name, it in json.loads(line).items()}


def commit(path, *actions):
    name = f"{DeltaTable(path).version() + 1:020}.json"
    (path / "_delta_log" / name).write_text("\n".join(map(json.dumps, actions)))


def z85(data):
    digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    words = struct.unpack(f">{len(data) // 4}I", data)
    return "".join(digits[word // 85**power % 85] for word in words for power in range(4, -1, -1))


def test_a_delta_table_is_read_until_a_deletion_vector_hides_a_row(tmp_path, read, refusal):
    path, _ = formats.delta(tmp_path, K, V)
    DeltaTable(path).alter.add_feature(TableFeatures.DeletionVectors, True)
    read(path).assert_holds(K, V)
    # Delta Lake's magic number, and one Roaring bitmap that holds the rows 1 and 2.
    rows = struct.pack("<IQIIIHHIHH", 1681511377, 1, 0, 12346, 1, 0, 1, 16, 1, 2)
    vector = {"storageType": "i", "pathOrInlineDv": z85(rows), "sizeInBytes": 36, "cardinality": 2}
    added = logged(path, 1)["add"]
    removed = {"path": added["path"], "dataChange": True}
    commit(path, {"remove": removed}, {"add": added | {"deletionVector": vector}})
    assert "it has deletion vectors" in refusal(path)


def test_a_delta_table_with_column_mapping_is_refused(tmp_path, refusal):
    write_deltalake(tmp_path, as_table(K, V).append_column("new", [(-V).tolist()]))
    about = logged(tmp_path, 0)["metaData"]
    key, old, new = json.loads(about["schemaString"])["fields"]
    for number, field in enumerate((key, old, new), 1):
        mapped = {"id": number, "physicalName": field["name"]}
        field["metadata"] = {f"delta.columnMapping.{name}": it for name, it in mapped.items()}
    # The old vectors' column is dropped, and the new one takes its name.
    schema = {"type": "struct", "fields": [key, new | {"name": old["name"]}]}
    settings = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "3"}
    commit(
        tmp_path,
        {"protocol": {"minReaderVersion": 2, "minWriterVersion": 5}},
        {"metaData": about | {"schemaString": json.dumps(schema), "configuration": settings}},
    )
    assert "it has column mapping" in refusal(tmp_path, vector_columns=old["name"])
