name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          # .ci/run installs the package from a clone of this checkout.
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - name: Run every check
        # As root, since the systemd tests make namespaces of their own.
        run: |
          sudo git config --system --add safe.directory '*'
          sudo env "PATH=$PATH" .ci/run

  macos:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install -c constraints.txt -e '.[test]'
      - name: Run the quick tests
        # With CI set, a test that needs Linux would fail and not be skipped.
        run: env -u CI python -m pytest -q -n auto
