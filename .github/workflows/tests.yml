name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  tests:
    name: ${{ matrix.versions }} versions
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        include:
          - versions: lowest
            constraints: constraints-lowest.txt
            venv: .venv-lowest
            command: make test-lowest
          - versions: newest
            constraints: constraints.txt
            venv: .venv
            command: .ci/run
    env:
      OMP_NUM_THREADS: "1" # The tests already run one process a core.
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # The default build brings gigabytes of CUDA libraries. make keeps the one that it finds.
      - name: Install torch's CPU build
        run: |
          python -m venv ${{ matrix.venv }}
          ${{ matrix.venv }}/bin/python -m pip install torch --no-deps \
            --constraint ${{ matrix.constraints }} --index-url https://download.pytorch.org/whl/cpu
      - name: Install the rest, and test
        run: ${{ matrix.command }}
