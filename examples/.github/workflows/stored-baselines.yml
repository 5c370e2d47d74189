# For a runner of your own, which is always the same kind of machine. A fork's code would run
# on it, so in a public repository use against-main.yml.
name: Throughput against stored baselines

on:
  pull_request:
  # Run it by hand to record baselines, and commit the artifact as baselines/.
  workflow_dispatch:

permissions:
  contents: read

jobs:
  throughput:
    runs-on: [self-hosted, linux]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          # A replay needs the commit that each baseline measured.
          fetch-depth: 0
      - name: Install
        env:
          # Write your own address here. A repository variable is empty in a fork's pull request.
          PLUGIN: git+https://YOUR-HOST/pytest-raytrain.git@TAG
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install "$PLUGIN" --editable .
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
      - name: Compare
        if: github.event_name == 'pull_request'
        run: >
          pytest --raytrain-affected --raytrain-fail-on=new,changed --raytrain-json=throughput.json
          --raytrain-markdown=throughput.md --raytrain-html=throughput.html
      - name: Record
        if: github.event_name == 'workflow_dispatch'
        run: pytest --raytrain-save && pytest --raytrain-extend && pytest --raytrain-extend
      - name: Summary
        if: always() && hashFiles('throughput.md')
        run: cat throughput.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: throughput
          path: |
            throughput.html
            throughput.json
            throughput.md
            baselines/
