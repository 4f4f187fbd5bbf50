"""Where a model's files are: in a folder, or on the Hugging Face hub."""

import json
import os
import re
from glob import escape
from pathlib import Path, PurePosixPath
from typing import Any

from tonari.errors import quote
from tonari_index.text.embedding import library
from tonari_sources.errors import BuildError

EXAMPLE = "Xenova/all-MiniLM-L6-v2"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
# A hub's other files are fetched only once these have named them.
_SETTINGS = ["*config*.json", "modules.json"]


class NoModelError(BuildError):
    """There is no such folder, and the hub gives no such model."""

    is_certain = True
    """If not, the hub did not answer."""


class ModelPlace:
    """A model's folder. For one on the hub, each file is fetched when it is first asked for."""

    def __init__(self, name: str, folder: Path, is_on_hub: bool = False) -> None:
        self.name, self.folder, self.is_on_hub = name, folder, is_on_hub

    def file(self, name: str) -> Path | None:
        """Gives the file's path, if the model has it."""
        if (own := PurePosixPath(name)).is_absolute() or ".." in own.parts:
            raise self.refusal(f"names the file {quote(name)}, which is outside its folder")
        if self.is_on_hub and not (self.folder / own).is_file():
            # The folder is named after its revision, so that all files are of one.
            _snapshot(self.name, [escape(str(own)), *_SETTINGS], self.folder.name)
        return path if (path := self.folder / own).is_file() else None

    def settings(self, name: str, kind: type = dict) -> Any:
        """Reads a file of settings. One that is missing has none."""
        is_known_absent = self.is_on_hub and not (self.folder / name).exists()
        path = None if is_known_absent else self.file(name)
        return self.parsed(path, kind) if path else kind()

    def parsed(self, path: Path, kind: type = dict) -> Any:
        try:
            if isinstance(found := json.loads(path.read_bytes()), kind):
                return found
        except ValueError:
            pass
        raise self.refusal(f"has a damaged {path.name}", "Fetch or export the model again.")

    def refusal(self, fault: str, cure: str = f"Use another, such as {EXAMPLE}.") -> BuildError:
        return BuildError(f"The model {quote(self.name)} {fault}. {cure}")


def locate(model: str | os.PathLike[str]) -> ModelPlace:
    """A folder comes before a name on the hub, as in sentence-transformers."""
    if (path := Path(model).expanduser()).is_dir() and os.fspath(model):
        name = Path(os.path.abspath(path)).name  # noqa: PTH100
        return ModelPlace(name.encode(errors="replace").decode(), path)
    if path.is_file():
        raise BuildError(
            f"--embed {quote(path.name)} is a file. Name the model's folder, which also has its "
            f"tokenizer.json."
        )
    if not isinstance(model, str) or not _HUB_NAME.fullmatch(model):
        raise NoModelError(
            f"--embed {quote(os.fspath(model))} is no folder. Name a model's folder, or a model on "
            f"the Hugging Face hub with its owner, such as {EXAMPLE}."
        )
    return on_hub(model)


def on_hub(name: str) -> ModelPlace:
    return ModelPlace(name, _snapshot(name, _SETTINGS), is_on_hub=True)


def _snapshot(name: str, patterns: list[str], revision: str | None = None) -> Path:
    """Without a network, the hub's library gives what its cache has."""
    hub = library("huggingface_hub")
    utils = library("huggingface_hub.utils")
    were_hidden = utils.are_progress_bars_disabled()
    try:
        # Its bars would be drawn over the build's.
        utils.disable_progress_bars()
        return Path(hub.snapshot_download(name, revision=revision, allow_patterns=patterns))
    except Exception as error:
        # Which errors it raises depends on its version, and on that of its HTTP library.
        causes = (error, error.__cause__)
        statuses = {getattr(getattr(it, "response", None), "status_code", 0) for it in causes}
        if statuses & {401, 403, 404} or isinstance(error, utils.HFValidationError):
            raise NoModelError(
                f"--embed {quote(name)} is no folder, and the Hugging Face hub gives no such "
                f"model. Check the name. For a private or gated model, set HF_TOKEN."
            ) from error
        failure = NoModelError(
            f"Cannot fetch the model {quote(name)} from the Hugging Face hub "
            f"({type(error).__name__}). Check the network and the disk, or download it elsewhere "
            f"and give --embed its folder."
        )
        failure.is_certain = False
        raise failure from error
    finally:
        if not were_hidden:
            utils.enable_progress_bars()
