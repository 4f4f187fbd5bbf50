"""Measure what the console costs a server: a suggestion's time, and the CPU of an open page.

    python -m benchmarks.console FOLDER [--keys 5000000]

It builds an index in FOLDER, unless one is there. Needs Linux, chromium and two cores.
"""

import argparse
import shutil
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import numpy as np
from playwright.sync_api import sync_playwright

from harness import probes
from harness.programs import HTTP, Server
from tonari import Client
from tonari_builder import build
from tonari_index import Index

TRIES = 30
# From the event of a keystroke until the page holds the suggestions, or says that there are none.
SUGGEST = """async (prefix) => {
    const box = document.getElementById("key");
    box.dispatchEvent(new Event("blur"));
    const shown = new Promise((resolve) => new MutationObserver((_, observer) => {
        observer.disconnect();
        resolve(performance.now());
    }).observe(box, { attributeFilter: ["aria-expanded"] }));
    box.value = prefix;
    const start = performance.now();
    box.dispatchEvent(new Event("input"));
    return (await shown) - start;
}"""


def make_index(path, count):
    """Each key is 3 to 20 letters and a number. As in Wikipedia2Vec, half share a prefix."""
    rng = np.random.default_rng(0)
    letters = rng.integers(ord("a"), ord("z") + 1, (count, 20), np.uint8)
    letters[np.arange(20) >= rng.integers(3, 21, (count, 1))] = 0
    words = letters.view("S20").ravel().astype(str).tolist()
    keys = [f"{'ENTITY/' * (row % 2)}{word}{row}" for row, word in enumerate(words)]
    build(rng.standard_normal((count, 16), np.float32), path, keys=keys, recall=1)


def suggestions(page, index):
    last = index.list_keys(len(index) - 1)[0]
    prefixes = {
        "Common": "a",
        "The last key, whole": last,
        "Of no key": "abcdefgh",
        "Of no key, after a prefix that half of them share": "ENTITY/abcd efgh",
    }
    print("| Prefix | Median, ms | Slowest, ms |\n|---|---|---|")
    for name, prefix in prefixes.items():
        times = [page.evaluate(SUGGEST, prefix) for _ in range(TRIES)]
        print(f"| {name} | {median(times):.1f} | {max(times):.1f} |")


def cpu_shares(servers, clients, index, seconds, pause):
    """Return each server's share of a core, while each is asked the same queries in turn."""
    pids, keys = [it.process.pid for it in servers], index.list_keys(0, 1_000)
    before, start = list(map(probes.cpu_seconds, pids)), time.monotonic()
    while (elapsed := time.monotonic() - start) < seconds:
        # The first call after a pause costs more, so neither server is always first.
        clients.reverse()
        for client in clients:
            client.most_similar(keys[int(elapsed) % len(keys)], restrict_vocab=20_000)
        time.sleep(pause)
    return [(probes.cpu_seconds(pid) - it) / elapsed for pid, it in zip(pids, before, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keys", type=int, default=5_000_000)
    parser.add_argument("--seconds", type=float, default=40)
    given = parser.parse_args()
    if not (path := given.folder / "keys").exists():
        make_index(path, given.keys)
    index = Index.open(path)
    with ExitStack() as stack:
        servers = [stack.enter_context(Server(path, *HTTP)) for _ in range(2)]
        clients = [stack.enter_context(Client(it.url)) for it in servers]
        chromium = stack.enter_context(sync_playwright()).chromium
        page = chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"{servers[0].url}/#explore")
        # A browser that has just started keeps both cores busy.
        page.wait_for_timeout(10_000)
        print(f"{len(index):,} keys\n")
        suggestions(page, index)
        page.get_by_role("link", name="Watch").click()
        print("\n| Traffic | With Watch open | With no console | Difference |\n|---|---|---|---|")
        for name, asking in {"None": [], "Up to 200 queries a second": clients}.items():
            watched, alone = cpu_shares(servers, asking, index, given.seconds, 0.005)
            print(f"| {name} | {watched:.2%} | {alone:.2%} | {watched - alone:.2%} |")


if __name__ == "__main__":
    main()
