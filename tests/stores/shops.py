"""A small live shop, and the things that happen to its directory and its store."""

import re
import shlex
import shutil
import sqlite3
from contextlib import closing, contextmanager

from redis import Redis
from typer.testing import CliRunner

from tests.samples import clustered, names
from tonari import TonariError
from tonari_builder import build
from tonari_cli.main import app

KEYS, VECTORS = names(30), clustered(30, 4)


def shop(path, live=True, **options):
    build(VECTORS, path, keys=KEYS, live=live, **options)
    return path


def gone(index):
    """The keys that a search no longer finds."""
    return set(KEYS) - set(dict(index.most_similar(VECTORS[0], topn=99)))


def gone_if_answered(index):
    try:
        return gone(index)
    except TonariError:
        return None


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def run_cure(error):
    """Runs the last command that a message gives, word for word."""
    first, *arguments = shlex.split(re.findall(r"`([^`]+)`", str(error))[-1])
    assert first == "tonari"
    return command(*arguments)


def publish_copy(source, target):
    """Copies the version's folder and the pointer, and nothing else."""
    shutil.copytree(source / "versions", target / "versions", dirs_exist_ok=True)
    shutil.copyfile(source / "CURRENT", target / ".CURRENT.copy")
    (target / ".CURRENT.copy").replace(target / "CURRENT")
    return target


@contextmanager
def set_back(store):
    """Whatever the store takes within is lost at the end, as if a backup were restored."""
    if "://" in str(store):
        raw = Redis.from_url(store)
        dumped = {key: raw.dump(key) for key in raw.keys()}  # noqa: SIM118
        yield
        restoring = raw.pipeline().flushall()
        for key, value in dumped.items():
            restoring.restore(key, 0, value)
        restoring.execute()
        return
    with closing(sqlite3.connect(store)) as file, closing(sqlite3.connect(":memory:")) as backup:
        file.backup(backup)
        yield
        backup.backup(file)
