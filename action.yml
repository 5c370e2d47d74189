name: pytest-raytrain
description: Gate the throughput of Ray Data and Ray Train code, and report on the pull request.

inputs:
  args:
    description: Further arguments for pytest.
    default: ""
  compare:
    description: >
      What a pull request or a merge queue is compared with: its `base`, measured in the same job,
      or the stored `baselines`.
    default: base
  counts:
    description: >
      Whether to run each test's work once and compare only its counts, rows and checks. That is
      quick on any runner, and cannot see a line that only got slower.
    default: "false"
  install:
    description: >
      What `uv pip install` gets besides the plugin and the project's lock. Without it, a project
      that has no lock gets its requirements.txt and an editable install of itself.
    default: ""
  lock-args:
    description: Further arguments for the tool that reads the lock, such as `--extra cpu`.
    default: ""
  python-version:
    description: Leave it empty to install into the `python3` that the job already has.
    default: "3.12"
  comment:
    description: Whether to comment on a pull request, once there is something to say.
    default: "true"
  history:
    description: A branch that collects the results of pushes, which are then checked for a drift.
    default: ""
  name:
    description: Names the artifact and the comment. Give each job of a matrix its own.
    default: throughput

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      if: inputs.python-version != ''
      with:
        python-version: ${{ inputs.python-version }}
    - name: Install
      shell: bash
      env:
        INSTALL: ${{ inputs.install }}
        LOCK_ARGS: ${{ inputs.lock-args }}
      run: python3 -P "$GITHUB_ACTION_PATH/pytest_raytrain/github/install.py"
    - name: Gate
      id: gate
      shell: bash
      env:
        ARGS: ${{ inputs.args }}
        COMPARE: ${{ inputs.compare }}
        COUNTS: ${{ inputs.counts }}
        HISTORY: ${{ inputs.history }}
        NAME: ${{ inputs.name }}
        # An older torch that the other side pins is to be the same build as today's.
        UV_TORCH_BACKEND: auto
      # With exec, a cancelled job's signal reaches pytest, which then writes its reports.
      run: exec python3 -P -m pytest_raytrain.github gate
    - name: Report
      if: ${{ !cancelled() && steps.gate.outcome != 'skipped' }}
      shell: bash
      env:
        COMMENT: ${{ inputs.comment }}
        GATE: ${{ steps.gate.outcome }}
        HISTORY: ${{ inputs.history }}
        NAME: ${{ inputs.name }}
        TOKEN: ${{ github.token }}
      run: python3 -P -m pytest_raytrain.github report
    - uses: actions/upload-artifact@v6
      if: ${{ always() && steps.gate.outcome != 'skipped' }}
      with:
        name: ${{ inputs.name }}
        path: ${{ runner.temp }}/raytrain/${{ inputs.name }}
        overwrite: true
