"""What the tests of buckets rely on, in SeaweedFS and its proxy."""

from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from obstore import exceptions
from obstore.store import from_url

from harness.s3_server import HOST

ONCE = {"retry_config": {"max_retries": 0}}


def test_it_speaks_on_loopback_alone(s3):
    connections = psutil.Process(s3.process.pid).net_connections()
    assert {end.ip for it in connections for end in (it.laddr, it.raddr) if end} == {HOST}


def test_credentials_and_buckets_are_checked(s3, bucket, monkeypatch):
    from_url(bucket).put("a", b"1")
    with pytest.raises(Exception, match=r"NoSuchBucket|403"):
        from_url("s3://missing", **ONCE).put("a", b"1")
    for name, value in s3.reader_env.items():
        monkeypatch.setenv(name, value)
    assert from_url(bucket).get("a").bytes() == b"1"
    with pytest.raises(exceptions.PermissionDeniedError):
        from_url(bucket).put("a", b"2")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(exceptions.PermissionDeniedError):
        from_url(bucket).get("a")


def test_of_conditional_writes_that_race_one_is_taken(bucket):
    store, mode = from_url(bucket, **ONCE), "create"

    def put(data):
        try:
            return data, store.put("pointer", data, mode=mode)["e_tag"]
        except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
            return None

    with ThreadPoolExecutor(2) as pool:
        for turn in range(2):
            [(data, tag)] = filter(None, pool.map(put, [bytes([turn, it]) for it in range(2)]))
            assert store.get("pointer").bytes() == data
            mode = {"e_tag": tag}


def test_the_proxy_counts_and_goes_away(s3, bucket):
    store = from_url(bucket, **ONCE)
    store.put("a", bytes(100_000))
    with s3.away(), pytest.raises(exceptions.GenericError):
        store.get("a")
    assert len(store.get("a").bytes()) == s3.objects(bucket)["a"] == 100_000
    assert [method for method, _ in s3.proxy.requests] == ["PUT", "GET"]
    assert 100_000 < s3.proxy.uploaded < 103_000
    assert 100_000 < s3.proxy.downloaded < 103_000
