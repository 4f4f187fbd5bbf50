"""Run SeaweedFS, a real S3 server, on loopback, behind a proxy that counts bytes and can fail."""

import json
import os
import random
import re
import shutil
import socket
import socketserver
import subprocess
import tempfile
import threading
import urllib.request
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

from harness.programs import wait_for

HOST = "127.0.0.1"
BUCKET = "tests"
KEY_ID, SECRET = "tonari-test-key", "tonari-test-secret-4f7c1e"
# A key that may read and list, as a server's would.
READER_ID, READER_SECRET = "tonari-test-reader", "tonari-test-secret-9b2d6a"
# Neither is an administrator, for whom SeaweedFS would make a missing bucket.
IDENTITIES = [
    (KEY_ID, SECRET, ["Read", "List", "Write", "Tagging"]),
    (READER_ID, READER_SECRET, ["Read", "List"]),
]
CLOUD_PREFIXES = ("AWS_", "AZURE_", "GOOGLE_", "GCS_", "SERVICE_ACCOUNT", "IDENTITY_", "MSI_")
PARTS = "master", "volume", "filer", "s3"
PORT_FLAGS = [f"{part}.port{kind}" for part in PARTS for kind in ("", ".grpc")]
# Blocks of ports below those that the kernel hands out.
FIRST_PORTS = range(30_000, 32_700, 10)
SETTINGS = [
    *("-filer", "-s3", f"-ip={HOST}", f"-ip.bind={HOST}", f"-s3.ip.bind={HOST}"),
    *("-master.telemetry=false", "-metricsPort=0", "-s3.port.iceberg=0", "-s3.iam=false"),
    *("-filer.disableDirListing", "-filer.exposeDirectoryData=false"),
    *("-master.peers=none", "-master.volumePreallocate=false", "-master.volumeSizeLimitMB=20000"),
    *("-volume.max=200", "-volume.minFreeSpace=100MiB", "-volume.preStopSeconds=0"),
]
# One volume holds everything.
GROWTH = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
REQUEST_LINE = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (/\S*) HTTP/1\.1\r\n")


def cloud_environment(endpoint, key_id=KEY_ID, secret=SECRET):
    """Return variables with which no cloud's library asks anything of another host.

    Without credentials, each would look for them at its cloud's metadata address.
    """
    account = {"gcs_base_url": endpoint, "disable_oauth": True}
    account |= {"client_email": "", "private_key": "", "private_key_id": ""}
    return {
        "AWS_ACCESS_KEY_ID": key_id,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": "us-east-1",
        "AWS_ALLOW_HTTP": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
        "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account),
        "GOOGLE_ALLOW_HTTP": "true",
        "AZURE_STORAGE_ACCOUNT_NAME": "tests",
        "AZURE_STORAGE_ACCOUNT_KEY": "dG9uYXJpLXRlc3Qtc2VjcmV0",
        "AZURE_STORAGE_ENDPOINT": endpoint,
        "AZURE_ALLOW_HTTP": "true",
    }


class Proxy(socketserver.ThreadingTCPServer):
    """This passes connections on to the port `target`, and keeps count of what passes.

    `before`, if set, is called with the method and path of each request before it is passed on.
    It may wait, or raise `ConnectionError` to drop the connection.
    """

    daemon_threads = allow_reuse_address = True
    request_queue_size = 256

    def __init__(self, port, target):
        super().__init__((HOST, port), None)
        self.target, self.before = target, None
        self._lock, self._sockets, self._away = threading.Lock(), set(), False
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def reset(self):
        self.uploaded, self.downloaded, self.requests = 0, 0, []

    def leave(self):
        """Drop every connection, and each new one until `come_back`."""
        with self._lock:
            self._away = True
            _shut(*self._sockets)

    def come_back(self):
        self._away = False

    def finish_request(self, client, _):
        with suppress(OSError), socket.create_connection((HOST, self.target)) as server:
            with self._lock:
                if self._away:
                    return
                self._sockets.add(client)
            answers = threading.Thread(target=self._copy, args=(server, client, False), daemon=True)
            answers.start()
            self._copy(client, server, True)
            answers.join()
            with self._lock:
                self._sockets.remove(client)

    def _copy(self, source, sink, upward):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 18):
                if upward and (line := REQUEST_LINE.match(data)):
                    request = line[1].decode(), unquote(line[2].decode())
                    self.requests.append(request)
                    if before := self.before:
                        before(*request)
                with self._lock:
                    self.uploaded += len(data) * upward
                    self.downloaded += len(data) * (not upward)
                sink.sendall(data)
        _shut(source, sink)


def _shut(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


class S3Server(ExitStack):
    """This runs `weed` with one bucket, and is ready once it is made.

    A process with the variables of `env` reaches it through `proxy`. `store` goes straight there.
    """

    def __init__(self, folder=None):
        super().__init__()
        try:
            self._start(Path(self.enter_context(tempfile.TemporaryDirectory(dir=folder))))
        except BaseException:
            self.close()
            raise

    @staticmethod
    def is_installed():
        return shutil.which("weed") is not None

    def new_address(self):
        return f"s3://{BUCKET}/{uuid.uuid4().hex[:12]}"

    def store(self, address=f"s3://{BUCKET}"):
        """Return obstore's own view of an address, which is neither counted nor ever away."""
        from obstore.store import S3Store

        return S3Store.from_url(
            address,
            endpoint=f"http://{HOST}:{self.proxy.target}",
            access_key_id=KEY_ID,
            secret_access_key=SECRET,
            region="us-east-1",
            client_options={"allow_http": True},
        )

    def objects(self, address):
        """Return the size of each object under an address, by its path from there."""
        return {it["path"]: it["size"] for page in self.store(address).list() for it in page}

    def upload(self, source, address):
        """Copy a file, or all that is in a folder, to an address, and return the address."""
        store, key = self.store(), address.removeprefix(f"s3://{BUCKET}/")
        for file in [source] if source.is_file() else filter(Path.is_file, source.rglob("*")):
            store.put((key / file.relative_to(source)).as_posix(), file)
        return address

    def download(self, address, folder):
        """Copy all that is under an address into a folder, and return the folder."""
        store = self.store(address)
        for name in self.objects(address):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(store.get(name).bytes())
        return folder

    @contextmanager
    def away(self):
        self.proxy.leave()
        try:
            yield
        finally:
            self.proxy.come_back()

    def _start(self, folder):
        ports = self._claim_ports()
        endpoint = f"http://{HOST}:{self.proxy.server_address[1]}"
        self.env = cloud_environment(endpoint)
        self.reader_env = cloud_environment(endpoint, READER_ID, READER_SECRET)
        identities = [
            {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": may}
            for key, secret, may in IDENTITIES
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        places = ["-dir=.", "-s3.config=s3.json"]
        places += [f"-{part}.localSocket={part}.sock" for part in ("filer", "s3")]
        places += [f"-{flag}={port}" for flag, port in ports.items()]
        for part in PARTS:
            # No flag moves these.
            leftover = Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock")
            self.callback(leftover.unlink, missing_ok=True)
        self._log = folder / "weed.log"
        self.process = subprocess.Popen(
            ["weed", "-logtostderr", "server", *SETTINGS, *places],
            cwd=folder,
            # It would take credentials from the environment, and settings from the home folder.
            env={"PATH": os.environ["PATH"], "HOME": str(folder), "TMPDIR": str(folder)} | GROWTH,
            stdout=subprocess.DEVNULL,
            stderr=self.enter_context(self._log.open("w")),
        )
        self.callback(self.process.wait)
        self.callback(self.process.kill)
        wait_for(lambda: all(map(self._listens, ports.values())))
        make_bucket = f"http://{HOST}:{ports['filer.port']}/buckets/{BUCKET}/"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.open(urllib.request.Request(make_bucket, method="POST")).close()
        # The first write makes the volume. The master then holds up the next until it is 15 s old.
        for _ in range(2):
            self.store().put("ready", bytes(4096))
        self.store().delete("ready")

    def _claim_ports(self):
        """Start the proxy on the first port of a free block, which keeps the block from others."""
        for first in random.SystemRandom().sample(FIRST_PORTS, len(FIRST_PORTS)):
            ports = {flag: first + 1 + at for at, flag in enumerate(PORT_FLAGS)}
            with suppress(OSError):
                for port in ports.values():
                    socket.create_server((HOST, port)).close()
                self.proxy = self.enter_context(Proxy(first, ports["s3.port"]))
                self.callback(self.proxy.shutdown)
                return ports
        raise OSError("No block of ports is free.")

    def _listens(self, port):
        assert self.process.poll() is None, self._log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port)) == 0
