"""The reference of the `tonari` command, from its own help."""

import typer

from tests.docs.reference.markdown import document, prose, synopsis, table
from tonari_cli.main import app

INTRODUCTION = """\
This page lists every command and option. `tonari COMMAND --help` prints the same. An option that is
followed by `...` may be given several times. Where an option has an environment variable, the
option wins. `tonari --version` prints the version. The [tutorial](../tutorial.md) shows the main
commands at work."""


def commands(group, name):
    for word, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} {word}")
        else:
            yield f"{name} {word}", command


def is_option(parameter):
    return parameter.opts[0].startswith("-")


def spelling(parameter):
    if not is_option(parameter):
        return parameter.metavar or parameter.name.upper()
    value = "" if parameter.is_flag else f" {parameter.metavar or 'VALUE'}"
    return f"{parameter.opts[0]}{value}{' ...' * parameter.multiple}"


def row(parameter):
    default = parameter.default
    has_default = not any(default is it for it in (None, False)) and default != ""
    return (
        f"`{spelling(parameter)}`",
        prose(parameter.help),
        "required" if parameter.required else f"`{default}`" * has_default,
        f"`{parameter.envvar}`" if parameter.envvar else "",
    )


def section(name, command):
    arguments = [spelling(it) for it in command.params if not is_option(it)]
    options = ["[OPTIONS]"] * (len(arguments) < len(command.params))
    head = "Argument or option", "Meaning", "Default", "Variable"
    yield from (f"## {name}", prose(command.help), synopsis(" ".join([name, *arguments, *options])))
    yield table(head, list(map(row, command.params)))


def page():
    every = dict(commands(typer.main.get_command(app), "tonari"))
    contents = [
        (f"[`{name}`](#{name.replace(' ', '-')})", prose(it.help).partition("\n\n")[0])
        for name, it in every.items()
    ]
    sections = (part for pair in every.items() for part in section(*pair))
    overview = table(("Command", "What it does"), contents)
    return document("The command", "the command's help", INTRODUCTION, overview, *sections)
