"""The web console's files, and the headers that they are served with."""

from pathlib import Path

FOLDER = Path(__file__).parents[2] / "console"

# Keys and attributes come from users' data. Nothing but our own files may run or be loaded, and
# trusted types make the browser refuse to read any string as markup.
HEADERS = (
    b"content-security-policy: default-src 'none'; script-src 'self'; style-src 'self'; "
    b"img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    b"frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'\r\n"
    b"x-content-type-options: nosniff\r\nreferrer-policy: no-referrer\r\n"
    b"cache-control: no-cache\r\n"
)

_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def files() -> dict[bytes, tuple[bytes, bytes]]:
    """Gives each file's content and type by its path, so no request reaches the file system."""
    found = {
        f"/console/{it.relative_to(FOLDER).as_posix()}".encode(): (
            it.read_bytes(),
            f"{_TYPES[it.suffix]}; charset=utf-8".encode(),
        )
        for it in FOLDER.rglob("*")
        if it.suffix in _TYPES
    }
    found[b"/"] = found.pop(b"/console/index.html")
    return found
