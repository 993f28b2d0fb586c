name: tinyseg report
description: Check that a segmentation model fits a microcontroller, and that its committed sources are current.

inputs:
  model:
    description: An int8 .tflite file. Left out, it is the model.tflite in `sources`.
  board:
    description: A name from `tinyseg boards`, or the path of a board file. Left out, it is the recipe's.
  recipe:
    description: A tinyseg.toml, for its board, camera and limits.
  runtime:
    description: native or tflm. Left out, it is the recipe's, or else both.
  options:
    description: More options for `tinyseg report`, such as `--ram-limit 96K`. Quotes group words, and nothing is expanded.
  baseline:
    description: An earlier report.json to compare with.
  sources:
    description: A committed folder from `tinyseg convert`. The step fails if it is stale.
  converted-from:
    description: The MODEL that `sources` was converted from. Left out, it is the model that the recipe trains.
  convert-options:
    description: The options of that conversion which `tinyseg report` does not take, such as `--data images`.
  python-version:
    description: The Python that runs tinyseg. It is not put on the job's PATH.
    default: "3.11"

outputs:
  json:
    description: The path of the report as JSON.
    value: ${{ steps.report.outputs.json }}
  markdown:
    description: The path of the report as Markdown, for a comment.
    value: ${{ steps.report.outputs.markdown }}
  html:
    description: The path of the report as one HTML page.
    value: ${{ steps.report.outputs.html }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    - name: Install tinyseg
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/tinyseg"
        "$RUNNER_TEMP/tinyseg/bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH"

    # Inputs travel in the environment, and so never become part of a script.
    - id: report
      name: Report
      shell: bash
      env:
        INPUTS: ${{ toJSON(inputs) }}
      run: '"$RUNNER_TEMP/tinyseg/bin/python" -P -m tinyseg.action'
