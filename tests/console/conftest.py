"""Debian's Chromium, on real servers. Each test fails if the browser logs an unexpected error."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.programs import HTTP, Server
from tests.console import shop
from tests.console.tab import Tab
from tonari_builder import build
from tonari_index import Index

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_tab(browser):
    tabs = []

    def open_tab(url, **options):
        tabs.append(Tab(browser.new_context(**options), url))
        return tabs[-1]

    yield open_tab
    errors = [error for it in tabs for error in it.errors]
    for it in tabs:
        it.page.context.close()
    assert errors == []


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    path = tmp_path_factory.mktemp("console") / "shop"
    build(shop.VECTORS, path, live=True, **shop.OPTIONS)
    for name, keys in shop.SETS.items():
        Index.open(path).replace_set(name, keys)
    return path


@pytest.fixture(scope="module")
def path(built, tmp_path_factory):
    """A copy, which the module's tests may change."""
    return shutil.copytree(built, tmp_path_factory.mktemp("copy") / "shop")


@pytest.fixture(scope="module")
def server(path):
    with Server(path, *HTTP) as server:
        yield server


@pytest.fixture
def tab(open_tab, server):
    return open_tab(server.url)
