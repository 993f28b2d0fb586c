"""Reading the text files among a data set's labels."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from tinyseg.errors import TinysegError

Document = TypeVar("Document", bound=BaseModel)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise TinysegError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise TinysegError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_lines(path: Path) -> list[str]:
    return read_text(path).splitlines()


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise TinysegError(f"{path} is not valid JSON: {error}. Export it again.") from error


def read_document(path: Path, model: type[Document], tool: str) -> Document:
    try:
        return model.model_validate(read_json(path))
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        raise TinysegError(f"{path} is not as {tool} saves it. At `{where}`: {fault['msg']}.") from error
