# For hosted runners, whose hardware differs from job to job: measure both sides in this one.
name: Throughput against the base branch

on: pull_request

permissions:
  contents: read

jobs:
  throughput:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          # Any commit of the pull request may accept a slowdown.
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install
        env:
          # Write your own address here. A repository variable is empty in a fork's pull request.
          PLUGIN: git+https://YOUR-HOST/pytest-raytrain.git@TAG
        run: pip install "$PLUGIN" --editable .
      - name: Compare
        # The checkout is the pull request merged into its base, so its first parent is exactly that
        # base. By the time of a re-run, origin/main may have moved on.
        run: >
          pytest --raytrain-against=HEAD^1 --raytrain-json=throughput.json
          --raytrain-markdown=throughput.md --raytrain-html=throughput.html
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
