"""Follows a page as a reader would: each `sh` and `python` block in turn, in one empty folder.

`setups/PAGE.py` may have a function `prepare(stack)`. It makes the files that the page takes the
reader to have already, such as a model, and may return the Python names that it takes as given.
"""

import os
import re
import runpy
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from harness.programs import wait_for
from tests.docs.pages import blocks
from tonari.client import DEFAULT_ADDRESS

DEFAULT_PORT = int(DEFAULT_ADDRESS.rpartition(":")[2])
# A reader gives each server a terminal of its own. A block's servers replace all earlier ones.
SERVERS_GO_ON = r"""
tonari() {
    case "$1 $*" in
    *--help*) command tonari "$@" ;;
    serve* | route* | demo*--console*)
        if [ -z "${replaced:-}" ]; then
            replaced=1
            for pid in $(cat "$RUNNING"); do
                kill "$pid" 2>/dev/null || true
                while ps -o stat= -p "$pid" | grep -qv Z; do sleep 0.05; done
            done
            : >"$RUNNING"
        fi
        local log=$(mktemp -p "$(dirname "$RUNNING")")
        "$(type -P tonari)" "$@" >"$log" 2>&1 &
        echo $! >>"$RUNNING"
        until grep -qs 'Serving\|Ctrl-C' "$log"; do
            kill -0 $! 2>/dev/null || { cat "$log"; return 1; }
            sleep 0.05
        done
        cat "$log" ;;
    *) command tonari "$@" ;;
    esac
}
"""


def uses_ports(page):
    """Whether the page starts a server on a fixed port, so that no other such page can run."""
    return any(re.search(r"\btonari (serve|route)\b", it.code) for it in blocks(page))


def default_port_is_free():
    """The system gives this port out too, so an earlier test may hold it for a minute yet."""
    with suppress(OSError), socket.create_server(("127.0.0.1", DEFAULT_PORT)):
        return True
    return False


def follow(page, notes):
    """In the current folder. Returns the Python names, and what the shell printed."""
    if uses_ports(page):
        wait_for(default_port_is_free, seconds=180)
    running = notes / "running"
    running.touch()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables, printed = os.environ | {"PATH": path, "RUNNING": str(running)}, ""
    with ExitStack() as stack:
        names, setup = {"__name__": "reader"}, Path(__file__).parent / "setups" / f"{page.stem}.py"
        if setup.exists():
            names |= runpy.run_path(str(setup))["prepare"](stack) or {}
        stack.callback(_stop, running)
        for block in (it for it in blocks(page) if not it.is_excused):
            if block.language == "python":
                exec(compile("\n" * block.line + block.code, page, "exec"), names)
            elif block.language == "sh":
                variables, output = _shell(block, variables, notes)
                printed += output
    return names, printed


def _shell(block, variables, notes):
    script = f'set -eo pipefail\n{SERVERS_GO_ON}\n{block.code}\nenv -0 >"{notes}/variables"'
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(["bash", "-c", script], env=variables, timeout=600, **options)
    assert not done.returncode, f"The block at line {block.line} failed:\n{done.stdout}"
    exported = (notes / "variables").read_text().split("\0")[:-1]
    return dict(it.split("=", 1) for it in exported), done.stdout


def _stop(running):
    for pid in running.read_text().split():
        with suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGTERM)
        wait_for(lambda pid=pid: not _is_running(pid))


def _is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")
