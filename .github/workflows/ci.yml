name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    container: gcc:16
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        command: [.ci/run, ./dev sanitize, ./dev packages]
    steps:
      - run: apt-get update -qq && apt-get install -qq pipx && PIPX_BIN_DIR=/usr/local/bin pipx install 'cmake>=4.4'
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory '*'
      - run: ${{ matrix.command }}
