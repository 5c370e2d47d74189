# Adds each run on main to the branch throughput-history, and fails once a test has drifted.
name: Throughput history

on:
  push:
    branches: [main]

permissions:
  contents: write

concurrency: throughput-history

jobs:
  history:
    # Each class of machine has a series of its own, so a runner of your own fills one sooner.
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install
        env:
          # Write your own address here.
          PLUGIN: git+https://YOUR-HOST/pytest-raytrain.git@TAG
        run: pip install "$PLUGIN" --editable .
      - name: Measure
        # Without baselines, as this job only records.
        run: pytest --raytrain-baselines="$(mktemp -d)" --raytrain-json="$RUNNER_TEMP/result.json"
      - name: Store
        run: |
          if git fetch origin throughput-history; then
            git worktree add -B throughput-history "$RUNNER_TEMP/history" FETCH_HEAD
          else
            git worktree add --detach "$RUNNER_TEMP/history"
            git -C "$RUNNER_TEMP/history" switch --orphan throughput-history
          fi
          cd "$RUNNER_TEMP/history"
          cp ../result.json "$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT.json"
          git add .
          git -c user.name=CI -c user.email= commit --message "Add the results of $GITHUB_SHA"
          git push origin throughput-history
      - name: Look for a drift
        run: raytrain history "$RUNNER_TEMP/history" --html history.html
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: history
          path: history.html
