"""Measure what the console costs a server: a suggestion's time, and the CPU of an open page.

    python -m benchmarks.console FOLDER [--keys 1000000] [--japanese] [--seconds 40]

It builds an index in FOLDER, unless one is there. Needs Linux, chromium and two cores.
"""

import argparse
import shutil
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright

from harness import probes
from harness.programs import HTTP, Server
from tonari import Client
from tonari_builder import build
from tonari_index import Index

TRIES = 10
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


def make_index(path, count, is_japanese):
    """Each key is 3 to 20 letters and a number. As in Wikipedia2Vec, half share a prefix.

    A title is three such words, or 15 kana and kanji.
    """
    rng = np.random.default_rng(0)
    letters = rng.integers(ord("a"), ord("z") + 1, (count, 20), np.uint8)
    letters[np.arange(20) >= rng.integers(3, 21, (count, 1))] = 0
    words = letters.view("S20").ravel().astype(str).tolist()
    keys = [f"{'ENTITY/' * (row % 2)}{word}{row}" for row, word in enumerate(words)]
    titles = [" ".join(words[it] for it in row) for row in rng.integers(count, size=(count, 3))]
    if is_japanese:
        characters = np.r_[0x3042:0x3093, 0x30A2:0x30F3, 0x4E00:0x4F00].astype(np.uint32)
        titles = rng.choice(characters, (count, 15)).view("U15").ravel().tolist()
    items = pd.DataFrame({"key": keys, "title": titles})
    build(rng.standard_normal((count, 16), np.float32), path, keys=keys, items=items, recall=1)


def suggestions(page, index, pid):
    last = index.list_keys(len(index) - 1)[0]
    title = index.get_attributes(last, "title")[0]["title"]
    typed = {
        "One letter": title[0],
        "The last key, whole": last,
        "The last title, whole": title,
        "A word that no item has": "abcdefgh",
        "The same, after a word that half of the keys have": "ENTITY/abcdefgh",
    }
    before = probes.megabytes(pid, "RssAnon")
    print(f"The first suggestion took {page.evaluate(SUGGEST, 'b'):,.0f} ms.\n")
    print("| Typed | Median, ms | Slowest, ms |\n|---|---|---|")
    for name, text in typed.items():
        times = [page.evaluate(SUGGEST, text) for _ in range(TRIES)]
        print(f"| {name} | {median(times):.0f} | {max(times):.0f} |")
    print(f"\nThe worker's own memory grew by {probes.megabytes(pid, 'RssAnon') - before:.0f} MB.")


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
    parser.add_argument("--keys", type=int, default=1_000_000)
    parser.add_argument("--japanese", action="store_true", help="titles that must be folded")
    parser.add_argument("--seconds", type=float, default=40)
    given = parser.parse_args()
    if not (path := given.folder / ("japanese" if given.japanese else "latin")).exists():
        make_index(path, given.keys, given.japanese)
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
        suggestions(page, index, servers[0].process.pid)
        page.get_by_role("link", name="Watch").click()
        print("\n| Traffic | With Watch open | With no console | Difference |\n|---|---|---|---|")
        for name, asking in {"None": [], "Up to 200 queries a second": clients}.items():
            watched, alone = cpu_shares(servers, asking, index, given.seconds, 0.005)
            print(f"| {name} | {watched:.2%} | {alone:.2%} | {watched - alone:.2%} |")


if __name__ == "__main__":
    main()
