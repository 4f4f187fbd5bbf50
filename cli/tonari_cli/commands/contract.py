"""`tonari proto`."""

from importlib.resources import files


def proto() -> None:
    """Print the service's .proto file, to make a client from in any language."""
    print(files("tonari.v1").joinpath("search.proto").read_text("utf-8"), end="")
