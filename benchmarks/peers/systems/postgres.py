"""Search pgvector's HNSW index in PostgreSQL, through psycopg with prepared statements."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from pgvector import HalfVector
from pgvector.psycopg import register_vector

from benchmarks.peers import processes
from benchmarks.peers.corpus import PeerQuery
from benchmarks.peers.processes import HOST
from benchmarks.peers.system import Search, Setting, System, Way
from benchmarks.peers.workloads import TOPN, Workload

# Between its defaults and the other graphs: pgvector builds several times slower than they do.
LINKS, BUILD_EFFORT = 16, 100
MAX_EF_SEARCH = 1_000
# PostgreSQL refuses to run as root.
ACCOUNT: dict[str, Any] = {"user": "nobody"} if os.geteuid() == 0 else {}

# An iterative scan gives rows nearly in order. The "+ 0" makes the planner sort them again.
SEARCH = """
    SELECT key FROM (
        SELECT key, embedding <#> (
            SELECT sum(embedding::vector)::halfvec FROM items WHERE key = ANY(%b)
        ) AS distance
        FROM items WHERE key <> ALL(%b) ORDER BY distance LIMIT {fetch}
    ) AS found ORDER BY distance + 0 LIMIT {topn}
"""


class Pgvector(System):
    label = "pgvector"
    packages = ()
    served = True

    def recipe(self) -> str:
        return f"HNSW on halfvec, m {LINKS}, ef_construction {BUILD_EFFORT}"

    def versions(self) -> dict[str, str]:
        return {
            "PostgreSQL": processes.database_version(self.cache, "postgresql"),
            "pgvector": processes.database_version(self.cache, "pgvector"),
        }

    @contextmanager
    def _running(self, cores: Sequence[int]) -> Iterator[psycopg.Connection]:
        self.port = processes.free_port()
        # Room for the table and the graph, so that neither a build nor a search touches the disk.
        memory = f"{128 + self.corpus.count * (5 * self.corpus.dimensions + 2000) // 2**20}MB"
        settings = {
            "listen_addresses": HOST,
            "port": self.port,
            "unix_socket_directories": "",
            "shared_buffers": memory,
            "maintenance_work_mem": memory,
            "work_mem": "64MB",
            "jit": "off",
            "autovacuum": "off",
            "fsync": "off",
        }
        program = processes.database_prefix(self.cache) / "bin" / "postgres"
        options = [f"--{name}={value}" for name, value in settings.items()]
        command = [program, "-D", self.folder / "data", *options]
        log = self.folder / "log"
        with (
            processes.server(command, log, self._ready, cores, signal.SIGINT, cwd="/", **ACCOUNT),
            self._connection() as connection,
        ):
            yield connection

    def _connection(self) -> psycopg.Connection:
        return psycopg.connect(host=HOST, port=self.port, user="postgres", autocommit=True)

    def _ready(self) -> bool:
        try:
            self._connection().close()
        except psycopg.OperationalError:
            return False
        return True

    def build(self, threads: int) -> None:
        data = self.folder / "data"
        data.mkdir()
        if ACCOUNT:
            shutil.chown(data, ACCOUNT["user"])
        initdb = processes.database_prefix(self.cache) / "bin" / "initdb"
        command = [initdb, data, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "-N"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd="/", **ACCOUNT)
        with self._running(processes.CORES) as connection:
            connection.execute("CREATE EXTENSION vector; CREATE EXTENSION pg_prewarm")
            register_vector(connection)
            column = f"embedding halfvec({self.corpus.dimensions}) STORAGE PLAIN"
            connection.execute(f"CREATE UNLOGGED TABLE items (key text PRIMARY KEY, {column})")
            with connection.cursor().copy("COPY items FROM STDIN (FORMAT BINARY)") as copy:
                copy.set_types(["text", "halfvec"])
                for key, row in zip(self.corpus.keys, self.corpus.vectors, strict=True):
                    copy.write_row((key, HalfVector(row)))
            connection.execute(f"SET max_parallel_maintenance_workers = {threads - 1}")
            connection.execute(
                "CREATE INDEX graph ON items USING hnsw (embedding halfvec_ip_ops) "
                f"WITH (m = {LINKS}, ef_construction = {BUILD_EFFORT})"
            )
            connection.execute("VACUUM ANALYZE items")

    @contextmanager
    def opened(self) -> Iterator[None]:
        with self._running(processes.SERVER_CORES) as connection:
            for relation in ("items", "items_pkey", "graph"):
                connection.execute("SELECT pg_prewarm(%s)", [relation])
            yield

    def ways(self, workload: Workload) -> list[Way]:
        return [Way("WHERE, iterative scan", TOPN, self.corpus.count)]

    @contextmanager
    def connect(self, setting: Setting) -> Iterator[Search]:
        # Past the cap on ef_search, only a longer LIMIT makes the scan go on.
        fetch = TOPN if setting.effort <= MAX_EF_SEARCH else setting.effort
        statement = SEARCH.format(fetch=fetch, topn=TOPN)
        with self._connection() as connection, connection.cursor() as cursor:
            cursor.execute(
                f"SET hnsw.ef_search = {min(setting.effort, MAX_EF_SEARCH)};"
                f"SET hnsw.max_scan_tuples = {self.corpus.count};"
                "SET hnsw.iterative_scan = relaxed_order;"
                "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off"
            )

            def search(query: PeerQuery) -> list[str]:
                values = query.positive, query.positive + query.exclude
                return [key for (key,) in cursor.execute(statement, values, prepare=True)]

            yield search
