"""Each generated page, and what writes it."""

from tests.docs.pages import ROOT
from tests.docs.reference import command, http, python

GENERATED = {
    ROOT / "docs" / "reference" / f"{name}.md": module.page
    for name, module in {"command": command, "http": http, "python": python}.items()
}
