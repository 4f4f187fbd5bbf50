"""The little Markdown that the generated pages need."""

import re


def document(title, source, *parts):
    notice = f"<!-- `make reference` writes this page from {source}. Do not edit it. -->"
    return "\n\n".join([f"# {title}", notice, *filter(None, parts)]) + "\n"


def prose(text):
    """Text that was not written as Markdown, but for its code spans."""
    parts = re.split(r"(`[^`]*`)", text or "")
    return "".join(it if it[:1] == "`" else re.sub(r"([*<\[$])", r"\\\1", it) for it in parts)


def table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(it)} |" for it in cells) if rows else ""


def synopsis(text):
    return f"```text\n{text}\n```"
