"""A browser's tab on the console."""

import json
import os
import re
import subprocess
import sys
from urllib.parse import urlencode

from playwright.sync_api import expect

CLIPBOARD = ["clipboard-read", "clipboard-write"]


class Tab:
    def __init__(self, context, url):
        self.page, self.url = context.new_page(), url
        self.errors, self.requests, self._expected = [], [], []
        self.page.on("console", self._hear)
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("dialog", lambda dialog: self.errors.append(f"a dialog: {dialog.message}"))
        self.page.on("request", self._see)

    def _hear(self, message):
        is_expected = any(re.match(it, message.text) for it in self._expected)
        if message.type in ("error", "warning") and not is_expected:
            self.errors.append(message.text)

    def _see(self, request):
        self.requests.append(request.url)
        if not request.url.startswith(f"{self.url}/"):
            self.errors.append(f"a request to {request.url}")

    def allow_failed_calls(self, cause):
        """Chromium itself logs each request that fails, and a page cannot prevent that."""
        self._expected.append(f"Failed to load resource: .*({cause})")

    def visit(self, screen, **parameters):
        self.page.goto("about:blank")
        self.page.goto(f"{self.url}/#{screen}?{urlencode(parameters, doseq=True)}")
        return self.settled()

    def settled(self):
        expect(self.page.locator("header .brand")).to_be_visible()
        expect(self.page.locator("[aria-busy]")).to_have_count(0)
        return self

    def click(self, name, role="button"):
        self.page.get_by_role(role, name=name, exact=True).first.click()

    def box(self, label):
        return self.page.get_by_label(label, exact=True)

    def enter(self, label, text):
        self.box(label).fill(str(text))
        self.box(label).press("Enter")

    def says(self, text):
        expect(self.page.locator("main")).to_contain_text(text)

    def keys_by_code(self):
        """Copies the query as Python and as curl, and gives the keys that each of them prints."""

        def run(language, *command):
            self.click(f"Copy as {language}")
            expect(self.page.locator("pre")).to_contain_text(language.replace("Python", "import"))
            self.says("Copied.")
            code = self.page.evaluate("navigator.clipboard.readText()")
            variables = os.environ | {"PYTHONUTF8": "1", "no_proxy": "*"}
            return subprocess.check_output([*command, "-c", code], env=variables, text=True)

        return [
            [key for key, _ in eval(run("Python", sys.executable))],
            [it["key"] for it in json.loads(run("curl", "sh"))["result"]["neighbors"]],
        ]

    def shows(self, pairs, table="Results"):
        """The table has these keys and scores, in this order."""
        rows = self.page.get_by_role("group", name=table, exact=True)
        expect(rows.locator(".key")).to_have_text([key for key, _ in pairs])
        scores = map(float, rows.locator(".score").all_text_contents())
        assert all(abs(shown - it[1]) < 1e-4 for shown, it in zip(scores, pairs, strict=True))
