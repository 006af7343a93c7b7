name: Tests

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 5 * * 1" # ComfyUI releases whether or not this repository changes
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    name: ComfyUI ${{ matrix.host }}
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        host: [pinned, latest]
    env:
      # The runners have no GPU, and little room for CUDA's libraries.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: |
            pyproject.toml
            .ci/constraints.txt
      - name: Get ComfyUI's latest release
        if: matrix.host == 'latest'
        env:
          GH_TOKEN: ${{ github.token }}
          UPSTREAM: Comfy-Org/ComfyUI
        run: |
          tag=$(gh release view --repo "$UPSTREAM" --json tagName --jq .tagName)
          git clone --depth 1 --branch "$tag" "https://github.com/$UPSTREAM" "$RUNNER_TEMP/ComfyUI"
          echo "COMFYUI=$RUNNER_TEMP/ComfyUI" >> "$GITHUB_ENV"
      - run: .ci/run

  other-systems:
    name: ${{ matrix.system }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        system: [windows-2025, macos-15]
    defaults:
      run:
        shell: bash
    env:
      # The tests' figures are the CPU's, and a macOS runner claims to have a GPU.
      COMFYUI_FLAGS: --cpu
      ACCELERATE_USE_CPU: "true"
      OMP_NUM_THREADS: "1"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: |
            pyproject.toml
            .ci/constraints.txt
      - run: python .ci/fetch_host.py .host/ComfyUI
      - run: python .ci/install.py .host/ComfyUI
      - name: Limit paths to 260 characters, as a user's Windows does
        if: runner.os == 'Windows'
        shell: pwsh
        run: Set-ItemProperty HKLM:\SYSTEM\CurrentControlSet\Control\FileSystem LongPathsEnabled 0
      - run: pytest --numprocesses 2 --dist loadfile --ignore tests/browser --basetemp "$RUNNER_TEMP/t"
