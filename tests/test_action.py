"""The GitHub Action and the CI examples. Their scripts run here, on a repository with a converted recipe."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from test_gates import stages, write_recipe  # noqa: F401

ROOT = Path(__file__).parent.parent
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
FIRMWARE = 'firmware = {board = "stm32f4", runtime = "native"}'


def bash(script, **environment):
    """With `tinyseg`, and the action's Python, standing for this installation."""
    (programs := Path("temp/tinyseg/bin").absolute()).mkdir(parents=True, exist_ok=True)
    for name, arguments in (("python", ""), ("tinyseg", "-m tinyseg")):
        (programs / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" {arguments} "$@"\n')
        (programs / name).chmod(0o755)
    variables = {"RUNNER_TEMP": str(Path("temp").absolute()), "PATH": f"{programs}:{os.environ['PATH']}"}
    command = ["bash", "-eo", "pipefail", "-c", script]
    return subprocess.run(command, env=os.environ | variables | environment, capture_output=True, text=True)


def run_action(**given):
    """The status, the job's summary and the outputs."""
    inputs = {name: each.get("default", "") for name, each in ACTION["inputs"].items()} | given
    files = {"GITHUB_STEP_SUMMARY": "summary.md", "GITHUB_OUTPUT": "outputs.txt"}
    for name in files.values():
        Path(name).write_text("")
    done = bash(ACTION["runs"]["steps"][-1]["run"], INPUTS=json.dumps(inputs), **files)
    outputs = dict(line.split("=", 1) for line in Path("outputs.txt").read_text().splitlines())
    return done.returncode, Path("summary.md").read_text(), outputs


@pytest.fixture
def repository(cli, stages):  # noqa: F811
    write_recipe(FIRMWARE)
    assert cli("convert", "-o", "firmware", "--no-build").status == 0
    for folder in ("data", ".tinyseg"):
        shutil.rmtree(folder)
    commit = "git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m a"
    assert bash(f"git init -q; git add firmware tinyseg.*; {commit}; {commit}").returncode == 0


@pytest.mark.needs("actionlint")
def test_actionlint_accepts_the_example_and_the_actions_own_steps(tmp_path):
    """It reads only the inputs and outputs of an action, so the steps are handed to it as a workflow."""
    for folder in (".git", "tinyseg", ".github/workflows"):
        (tmp_path / folder).mkdir(parents=True)
    shutil.copy(ROOT / "action.yml", tmp_path / "tinyseg")
    shutil.copy(ROOT / "examples/ci/github.yml", tmp_path / ".github/workflows")
    outputs = {name: each["value"] for name, each in ACTION["outputs"].items()}
    workflow = {
        "on": {"workflow_call": {"inputs": {name: {"type": "string"} for name in ACTION["inputs"]}}},
        "jobs": {"steps": {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": ACTION["runs"]["steps"]}},
    }
    (tmp_path / ".github/workflows/steps.yml").write_text(yaml.safe_dump(workflow))
    done = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_github_example_passes_and_then_finds_stale_sources(repository):
    _, baseline, action, _ = yaml.safe_load((ROOT / "examples/ci/github.yml").read_text())["jobs"]["budget"][
        "steps"
    ]
    assert bash(baseline["run"]).returncode == 0
    inputs = {name: value.replace("${{ runner.temp }}", "temp") for name, value in action["with"].items()}
    status, summary, outputs = run_action(**inputs)
    assert status == 0 and "Since the baseline" in summary and "up to date" in summary
    assert (
        outputs.keys() == ACTION["outputs"].keys() and json.loads(Path(outputs["json"]).read_text())["fits"]
    )
    write_recipe(f"{FIRMWARE}\nstudent.width = 12")
    status, summary, _ = run_action(**inputs)
    assert status == 1 and "student.width has changed" in summary


def test_the_gitlab_example_passes(repository):
    job = yaml.safe_load((ROOT / "examples/ci/gitlab.yml").read_text())["firmware-budget"]
    done = bash("\n".join(job["script"]), CI_MERGE_REQUEST_DIFF_BASE_SHA="HEAD^")
    assert done.returncode == 0, done.stderr
    assert "Since the baseline" in Path(job["artifacts"]["paths"][0]).read_text()


def test_inputs_stay_text(cli, unet_file):
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])
    model = unet_file.rename('-a "$(touch made)" `touch made`; touch made\n.tflite')
    status, summary, outputs = run_action(model=str(model), board="stm32h7", options="--ram-limit '1 K'")
    assert status == 1 and "does not fit" in summary and Path(outputs["html"]).exists()
    status, summary, _ = run_action(model=str(model), board="stm32h7", options="--ram-limit '$(touch made)'")
    assert status == 2 and "'$(touch made)' is not a size" in summary and not Path("made").exists()
