"""Every released name, signature and flag is still there."""

import json
from pathlib import Path

import pytest

import tonari
from tests.releases.surface import breaks, surface
from tonari_cli.main import app
from tonari_index import Index

RELEASED = json.loads(Path(__file__).with_name("surface.json").read_text())


# Each is in CHANGELOG.md, with its upgrade step.
CHANGED = [
    "$ tonari create: --metric was (value, 'cosine'), and is (value, None)",
    "$ tonari serve: --compact was (switch, None), and is (switch, True)",
    "tonari_builder.create: metric was (2, 'cosine'), and is (2, None)",
]


def test_nothing_released_has_changed():
    assert list(breaks(RELEASED, surface())) == CHANGED


@pytest.mark.parametrize(
    ("change", "found"),
    [
        ((tonari, "__all__", tonari.__all__[1:]), "tonari.AsyncClient is gone"),
        ((Index, "open", lambda path, *, store=None: 0), "open: sets was"),
        ((Index, "open", lambda path, *, sets="": 0), "open: sets was"),
        ((Index, "open", lambda sets=None, path=None: 0), "open: path was"),
        ((Index, "open", lambda path, *, sets=None, token: 0), "token is new"),
        ((tonari.LimitError, "reason", "LARGE"), "LimitError.reason: is was"),
        ((app, "registered_commands", app.registered_commands[1:]), "$ tonari demo is gone"),
    ],
    ids=["name", "keyword", "default", "order", "required", "reason", "command"],
)
def test_a_break_would_be_noticed(monkeypatch, change, found):
    monkeypatch.setattr(*change)
    assert any(found in it for it in breaks(RELEASED, surface()))
