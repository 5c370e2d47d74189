name: Throughput

on:
  pull_request:
  # Without this, a required check would stall a merge queue.
  merge_group:
  workflow_dispatch:
    inputs:
      args:
        description: Further arguments for pytest, such as --raytrain-save.

permissions:
  contents: read
  pull-requests: write

jobs:
  throughput:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      # Write where your copy of the plugin is, and its tag.
      - uses: YOUR-ORG/pytest-raytrain@main
        with:
          args: ${{ inputs.args }}
