"""Reading and writing objects, and what each fault is called."""

import multiprocessing
import os
import pickle
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.s3_server import KEY_ID, SECRET
from tonari import SettingsError
from tonari_index.storage import bucket as bucket_module
from tonari_index.storage.address import is_address, spelled
from tonari_index.storage.bucket import ABSENT, Bucket
from tonari_index.storage.faults import BucketError, ConflictError, MissingObjectError, explained


def test_an_address_has_one_spelling():
    for given in ("s3://b/x/y", "S3://b/x//y/", " s3://b/x/y \r\n", Path("s3://b/x/y")):
        assert is_address(given)
        assert spelled(given) == "s3://b/x/y"
    assert not any(map(is_address, ["s3", "./s3://b", "http://b", None]))


@pytest.mark.parametrize("given", ["s3://id:hush@b/x", "az://b/x?sig=hush", "gs://", "s3://b/../x"])
def test_a_bad_address_is_refused_and_not_shown(given):
    with pytest.raises(SettingsError, match="BUCKET/PATH") as caught:
        Bucket(given)
    assert "hush" not in str(caught.value)


def test_objects_come_back_as_they_were_written(s3, bucket, tmp_path, monkeypatch):
    objects, data = pickle.loads(pickle.dumps(Bucket(bucket))), os.urandom(9 << 20)
    (tmp_path / "large").write_bytes(data)
    objects.upload("a/large", tmp_path / "large")
    objects.upload_parts("a/b c/é%=1", [b"12", memoryview(b"345")])
    objects.write("ab", b"")
    sizes = {"a/b c/é%=1": 5, "a/large": len(data), "ab": 0}
    assert s3.objects(bucket) == sizes == {it.name: it.size for it in objects.listing()}
    assert [it.name for it in objects.listing("a")] == ["a/b c/é%=1", "a/large"]
    monkeypatch.setattr(bucket_module, "PART_BYTES", 1_000_000)
    assert b"".join(objects.parts("a/large")) == data
    assert b"".join(objects.parts("ab")) == b""
    assert Bucket(f"{bucket}/a/large").read_range("", 5, 9) == data[5:9]
    objects.delete(["ab", "never", "a/large"])
    assert list(s3.objects(bucket)) == ["a/b c/é%=1"]


def test_a_listing_goes_past_its_first_page(bucket):
    objects, names = Bucket(bucket), [f"{it:04}" for it in range(1_010)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda it: objects.write(it, b""), names))
    assert [it.name for it in objects.listing()] == names
    objects.delete(names)
    assert not objects.listing()


def test_a_stream_that_fails_leaves_nothing(s3, bucket):
    def parts():
        yield bytes(9 << 20)
        raise FileNotFoundError("ours")

    with pytest.raises(FileNotFoundError, match="ours"):
        Bucket(bucket).upload_parts("a", parts())
    assert not s3.objects(bucket)


def test_conditions_hold(bucket):
    objects = Bucket(bucket)
    first = objects.write("a", b"1", ABSENT)
    assert objects.info("a").tag == objects.read("a")[1].tag == first
    second = objects.write("a", b"2", first)
    for stale in (ABSENT, first):
        with pytest.raises(ConflictError):
            objects.write("a", b"3", stale)
    # As when the answer is lost, and the write is sent again.
    assert objects.write("a", b"2", first) == second
    with pytest.raises(ConflictError):
        objects.read_range("a", 0, 1, first)
    with pytest.raises(MissingObjectError):
        objects.read("b")


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "hush"}, "credentials were refused .SignatureDoesNotMatch"),
        ({"AWS_ACCESS_KEY_ID": "hush"}, "credentials were refused .InvalidAccessKeyId"),
        ({"AWS_ACCESS_KEY_ID": "hush\n"}, "AWS_ACCESS_KEY_ID holds a line break"),
        ({"AWS_SESSION_TOKEN": "hush\r"}, "AWS_SESSION_TOKEN holds a line break"),
        ({"AWS_ALLOW_HTTP": "false"}, "needs AWS_ALLOW_HTTP=true"),
    ],
)
def test_bad_settings_are_named_and_not_shown(bucket, monkeypatch, variables, cause):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    objects = Bucket(bucket, is_patient=False)
    for request in (lambda: objects.read("a"), objects.listing, lambda: objects.write("a", b"")):
        with pytest.raises(BucketError, match=cause) as caught:
            request()
        shown = "".join(traceback.format_exception(caught.value))
        assert not any(it in shown for it in ("hush", KEY_ID, SECRET))


def test_other_faults_are_named(s3, bucket, monkeypatch):
    with pytest.raises(BucketError, match="there is no bucket missing"):
        Bucket("s3://missing/x").read("a")
    with s3.away(), pytest.raises(BucketError, match=r"127\.0\.0\.1:\d+ is out of reach"):
        Bucket(bucket, is_patient=False).read("a")
    for name, value in s3.reader_env.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(BucketError, match=r"Cannot write s3://.*/a: access is denied"):
        Bucket(bucket).write("a", b"")
    monkeypatch.setitem(sys.modules, "obstore.exceptions", None)
    with pytest.raises(SettingsError, match=r"\.\[buckets\]"):
        Bucket(bucket).read("a")


@pytest.mark.parametrize(("scheme", "variable"), [("gs", "GOOGLE_"), ("az", "AZURE_")])
def test_each_cloud_reads_its_own_variables(s3, bucket, scheme, variable):
    with pytest.raises(BucketError, match=variable):
        Bucket(f"{scheme}://tests/x").read("a")
    assert s3.proxy.requests == [("GET", "/tests/x/a")]


def test_an_unknown_fault_shows_no_secret():
    text = f"Bad {os.environ['AWS_SECRET_ACCESS_KEY']} at https://host/x?sig=hush\nhush"
    said = str(explained(ValueError(text), "s3://b/x", "read"))
    assert said == "Cannot read s3://b/x: Bad $AWS_SECRET_ACCESS_KEY at."


def _in_child(address):
    objects = Bucket(address)
    objects.upload_parts("child", objects.parts("parent"))
    with pytest.raises(MissingObjectError):
        objects.read("never")


def test_a_forked_child_goes_on_and_so_does_its_parent(bucket):
    (objects := Bucket(bucket)).write("parent", b"12")
    child = multiprocessing.get_context("fork").Process(target=_in_child, args=[bucket])
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
    assert objects.read("child")[0] == b"12"
