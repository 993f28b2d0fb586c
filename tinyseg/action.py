"""The step of the GitHub Action in action.yml: one plan, written in three forms, and then `convert --check`.

Its inputs come as JSON in the environment, and reach the commands as arguments, with no shell between.
"""

from __future__ import annotations

import json
import os
import secrets
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from tinyseg.errors import TinysegError

_FILES = {"json": "report.json", "markdown": "report.md", "html": "report.html"}


def run(inputs: Mapping[str, str], folder: Path) -> int:
    """The worse of the two exit statuses. The report is published whether or not it passes."""
    sources = inputs.get("sources")
    if not (model := inputs.get("model") or (sources and str(Path(sources, "model.tflite")))):
        raise TinysegError("Give the action a `model`, or the folder of `sources` that holds one.")
    shared = [
        f"--{name}={inputs[name]}" for name in ("board", "recipe", "runtime", "baseline") if inputs.get(name)
    ]
    shared += _words(inputs, "options")
    saves = [f"--save={folder / name}" for name in _FILES.values()]
    status, summary = _tinyseg("report", *shared, *saves, "--", model)
    if (markdown := folder / _FILES["markdown"]).exists():
        summary = markdown.read_text(encoding="utf-8")
    if sources:
        given = [inputs["converted-from"]] if inputs.get("converted-from") else []
        check = ("--check", f"--out={sources}", *shared, *_words(inputs, "convert-options"), "--", *given)
        check_status, message = _tinyseg("convert", *check)
        summary += f"\n**Committed sources**\n\n{message}"
        status = max(status, check_status)
    markdown.write_text(summary, encoding="utf-8")
    _append("GITHUB_STEP_SUMMARY", summary)
    paths = {form: folder / name for form, name in _FILES.items()}
    _append("GITHUB_OUTPUT", "".join(f"{form}={path}\n" for form, path in paths.items() if path.exists()))
    return status


def _words(inputs: Mapping[str, str], name: str) -> list[str]:
    try:
        return shlex.split(inputs.get(name) or "")
    except ValueError as error:
        raise TinysegError(f"The action's `{name}` cannot be split into words: {error}.") from error


def _tinyseg(*arguments: str) -> tuple[int, str]:
    """Its exit status, and what it printed as a code block. The runner takes no commands from that text."""
    command = [sys.executable, "-P", "-X", "utf8", "-m", "tinyseg", *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8")
    token = secrets.token_hex(16)
    print(f"::stop-commands::{token}\n{done.stdout}\n::{token}::")
    status = done.returncode if done.returncode in (0, 1) else 2
    return status, "".join(f"    {line}\n" for line in done.stdout.splitlines())


def _append(variable: str, text: str) -> None:
    with open(os.environ[variable], "a", encoding="utf-8") as file:
        file.write(text)


def main() -> int:
    folder = Path(tempfile.mkdtemp(prefix="tinyseg-report-", dir=os.environ["RUNNER_TEMP"]))
    try:
        return run(json.loads(os.environ["INPUTS"]), folder)
    except TinysegError as error:
        print(f"tinyseg: {error}", file=sys.stderr)
        return error.exit_status


if __name__ == "__main__":
    sys.exit(main())
