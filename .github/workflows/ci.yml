name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  checks:
    name: ${{ matrix.command }}
    strategy:
      fail-fast: false
      matrix:
        command:
          - .ci/run
          - make e2e-deploy
          - make semver
          - make packages && tests/lab/fuzz check
          # The binary is checked alone, so that no other crate turns on a dependency's feature for
          # it.
          - make packages && cargo check --locked -p devplugd --no-default-features
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    container:
      # The lab needs Debian 12, and makes namespaces and cgroups.
      image: rust:1.95-bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v4
        with:
          # The checks of compatibility build the releases from Git.
          fetch-depth: 0
      # The checkout belongs to the runner's user, and the container runs as root.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      - run: rustup component add clippy rustfmt
      - run: ${{ matrix.command }}
