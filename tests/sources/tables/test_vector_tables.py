"""Vectors in CSV, Parquet and JSON Lines."""

import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

KEYS = ["007", "NA", "null", "1e5"]
VECTORS = np.array([[0.5, -1.25], [2, 0.125], [-3.5, 4], [1.5, 1.75]], np.float32)
ROWS = "007,0.5,-1.25\nNA,2,0.125\nnull,-3.5,4\n1e5,1.5,1.75\n"
CSV = "key,d0,d1\n" + ROWS
WIDE = pd.DataFrame({"key": KEYS, "d0": VECTORS[:, 0], "d1": VECTORS[:, 1]})
LISTED = pd.DataFrame({"key": KEYS, "embedding": VECTORS.tolist()})

CSV_HABITS = {
    "clean": CSV,
    "no header": ROWS,
    "Windows": "\ufeff" + CSV.replace("\n", "\r\n"),
    "semicolons and decimal commas": CSV.replace(",", ";").replace(".", ","),
    "the same with no header": ROWS.replace(",", ";").replace(".", ","),
    "declared separator": "sep=;\n" + CSV.replace(",", ";"),
    "tabs": CSV.replace(",", "\t"),
    "title": "Vectors, as of May\n\n" + CSV,
    "padded title": "Vectors,,\n,,\n" + CSV,
    "empty rows": CSV.replace("\n", "\n,,\n\n"),
    "empty columns": "," + CSV.replace("\n", ",,\n,"),
    "spaces": CSV.replace(",", " , "),
    "joined files": CSV.replace("null", "key,d0,d1\nnull"),
    "pandas with its index": WIDE.to_csv(),
    "pandas with keys as its index": pd.DataFrame(VECTORS, index=KEYS).to_csv(),
    "columns in another order": WIDE[["d1", "key", "d0"]].to_csv(index=False),
    "lists": LISTED.to_csv(index=False),
    "printed arrays": pd.DataFrame({"id": KEYS, "v": list(VECTORS)}).to_csv(index=False),
    "spaced numbers": "word,v\n007,.5 -1.25\nNA,2 .125\nnull,-3.5 4\n1e5,1.5 1.75\n",
}


@pytest.mark.parametrize("habit", CSV_HABITS)
def test_csv_as_people_save_it_gives_the_same_index(read, write, habit):
    outcome = read(write("v.csv", CSV_HABITS[habit]))
    outcome.assert_holds(KEYS, VECTORS)
    assert bool(outcome.notes) == ("title" in habit)


@pytest.mark.parametrize("frame", [WIDE, LISTED], ids=["wide", "listed"])
def test_tables_are_recognised_by_content(read, write, frame):
    for format, content in [
        ("parquet", frame.to_parquet()),
        ("parquet", frame.set_index("key").rename_axis(None).to_parquet()),
        ("jsonl", frame.to_json(orient="records", lines=True)),
        ("jsonl", gzip.compress(frame.to_json(orient="records", lines=True).encode())),
        ("csv", frame.to_csv(index=False)),
        ("csv", frame.to_csv(index=False, sep="\t")),
    ]:
        outcome = read(write("unnamed", content))
        outcome.assert_holds(KEYS, VECTORS)
        assert outcome.format == format
        read(write("unnamed", content), limit=3).assert_holds(KEYS[:3], VECTORS[:3])


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32(), 2), pa.large_list(pa.float64()), pa.list_(pa.float16())]
)
def test_parquet_list_types_with_int_keys(read, tmp_path, kind):
    lists = pa.array(VECTORS.tolist()).cast(kind)
    pq.write_table(pa.table({"sku": [5, 6, 7, 8], "v": lists}), tmp_path / "v.parquet")
    read(tmp_path / "v.parquet").assert_holds("5678", VECTORS)


def test_a_folder_of_parquet_parts_is_read_in_order(read, refusal, write, tmp_path):
    assert "no .parquet files" in refusal(tmp_path)
    for number, rows in [(1, LISTED[:0]), (2, LISTED[:2]), (10, LISTED[2:])]:
        rows.to_parquet(tmp_path / f"part.{number}.parquet", index=False)
    write("_SUCCESS", "")
    write("._part.2.parquet", "junk")
    read(tmp_path).assert_holds(KEYS, VECTORS)
    read(tmp_path, limit=3).assert_holds(KEYS[:3], VECTORS[:3])


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_rows_span_batches(read, write, suffix):
    vectors = np.random.default_rng(0).integers(1, 9, size=(1100, 500))
    frame = pd.DataFrame(vectors).add_prefix("d").assign(id=range(1100))
    content = {
        ".csv": lambda: frame.to_csv(index=False),
        ".jsonl": lambda: frame.to_json(orient="records", lines=True),
        ".parquet": frame.to_parquet,
    }[suffix]()
    read(write("v" + suffix, content)).assert_holds(map(str, range(1100)), vectors)


def test_options_name_the_columns_where_there_is_a_choice(read, refusal, write):
    frame = WIDE.rename(columns={"key": "sku"}).assign(title=list("wxyz"), price=9.5)
    path = write("v.csv", frame.to_csv(index=False))
    assert "--key-column" in refusal(path)
    assert "--vector-columns" in refusal(path, key_column="sku")
    assert "no column 'nope'" in refusal(path, key_column="nope")
    for columns in ("d*", "d0, d1", ["d0", "d1"]):
        outcome = read(path, key_column="sku", vector_columns=columns)
        outcome.assert_holds(KEYS, VECTORS)
        assert outcome.notes == ("Did not read the columns 'title', 'price'.",)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("v.csv", CSV + "cat,1,oops\n", "row 5 (key 'cat'): 'oops' is not a number"),
        ("v.csv", CSV + "cat,1\n", "'cat' holds NaN"),
        ("v.csv", CSV + "cat,1,2,3\n", "line 6: 4 cells"),
        ("v.csv", CSV + ",1,2\n", "row 5: there is no key"),
        ("v.csv", CSV + '"cat,1,2\ndog,3,4\n', "line 6: not valid CSV"),
        ("v.csv", CSV.replace("d1", "d0"), "2 columns named 'd0'"),
        ("v.csv", CSV.encode("utf-16"), "--encoding"),
        ("v.csv", "cat,0,1\ndog,0.5,0.5\n", "could be a header or a vector"),
        ("v.csv", 'key;v\na;"0,5 1,5"\n', "is not a number"),
        ("v.csv", "key,d0,d1\n", "no rows"),
        ("v.jsonl", '{"key": "a", "v": [1, 2]}\n{"key": "b", "v": [1]}', "the first row has 2"),
        ("v.jsonl", '{"key": "a", "v": [1, 2]}\n{"key": "b"}', "(key 'b'): there is no vector"),
        ("v.jsonl", '{"key": "a", "v": [1, 2]}\n{"key": "b", ', "line 2: not valid JSON"),
        ("v.jsonl", '{"key": "a", "v": [1, "x"]}', "line 1: 'v' holds [1, 'x']"),
        ("v.jsonl", '{"key": 85123.0, "v": [1, 2]}', "keys must be text or ints"),
        ("v.json", LISTED.to_json(orient="records"), "Write JSON Lines"),
        ("v.parquet", LISTED.to_parquet()[:-20], "truncated"),
        ("v.parquet.gz", gzip.compress(LISTED.to_parquet()), "Unpack it"),
    ],
    ids=lambda value: "" if len(value) > 40 else None,
)
def test_refusals(refusal, write, name, content, expected):
    assert expected in refusal(write(name, content))


def test_spaces_around_a_key_are_kept_and_reported(read, write):
    outcome = read(write("v.csv", CSV.replace("NA", "NA ")))
    assert outcome.keys[1] == "NA "
    assert outcome.notes == ("Kept the spaces around the key of 1 row: 'NA '.",)


def test_json_numbers_written_as_strings(read, write):
    read(write("v.jsonl", '{"key": "a", "v": ["1", "0.5"]}')).assert_holds("a", [[1, 0.5]])
