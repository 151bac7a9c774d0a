name: Release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        python: ["3.10", "3.11", "3.12", "3.13", "3.14"]
    runs-on: ${{ matrix.runner }}
    container: gcc:16-bookworm # The oldest glibc with GCC 16, so that the wheels reach the most machines.
    timeout-minutes: 30
    steps:
      - run: apt-get update -qq && apt-get install -qq pipx
      - run: for tool in 'cmake>=4.4' uv; do PIPX_BIN_DIR=/usr/local/bin pipx install "$tool"; done
      - uses: actions/checkout@v4
      - run: uv venv --python ${{ matrix.python }} /opt/user
      - run: ./dev wheel /opt/user/bin/python
      - name: Use the wheel
        run: |
          uv pip install --python /opt/user build/wheel/*.whl
          /opt/user/bin/resampler-oracle golden verify golden/cases
          /opt/user/bin/resampler-oracle fuzz
          /opt/user/bin/resampler-oracle check docs/examples/solution_numpy.py --dtype float32 --rounded
          /opt/user/bin/python -c 'import resampler_oracle as o; assert o.check(o.resampler_forward, cases=30)'
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}-${{ matrix.python }}
          path: build/wheel/*.whl
  draft:
    if: github.ref_type == 'tag'
    needs: wheel
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes ./*.whl
        env:
          GH_TOKEN: ${{ github.token }}
