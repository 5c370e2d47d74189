# Keeps one comment on each pull request up to date. A fork's own job may not write, so this one
# follows it. It runs from your default branch, and never runs the pull request's code.
name: Throughput comment

on:
  workflow_run:
    workflows: [Throughput against the base branch, Throughput against stored baselines]
    types: [completed]

permissions:
  actions: read
  pull-requests: write

jobs:
  comment:
    if: >
      github.event.workflow_run.event == 'pull_request' &&
      contains(fromJSON('["success", "failure"]'), github.event.workflow_run.conclusion)
    runs-on: ubuntu-latest
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: throughput
          path: ${{ runner.temp }}/report
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      # By its commit, since a fork could put any number in the artifact. An outdated run finds none.
      - name: Find the pull request
        id: find
        env:
          GH_TOKEN: ${{ github.token }}
          SHA: ${{ github.event.workflow_run.head_sha }}
        run: |
          gh api --paginate "repos/$GITHUB_REPOSITORY/pulls" \
            --jq '.[] | select(.head.sha == env.SHA) | "number=\(.number)"' >> "$GITHUB_OUTPUT"
      - uses: marocchino/sticky-pull-request-comment@v2
        if: steps.find.outputs.number
        with:
          header: throughput
          number: ${{ steps.find.outputs.number }}
          path: ${{ runner.temp }}/report/throughput.md
