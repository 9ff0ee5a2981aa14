# The release gate for GitHub Actions. Copy it to .github/workflows/release.yml, and set up:
#
# - A protected branch `release-policy` that holds world.yaml.
# - A ruleset that lets only maintainers create `v*` tags.
# - An environment `release`, limited to those tags, with the private key as its secret WORLD_GATE_KEY.
#   Never make it a secret of the repository: a workflow on any branch could read that.
# - The variables WORLD_GATE_PUBLIC_KEY, and WORLD_URL and WORLD_SHA256 for your build of `world`.
name: release gate

on:
  pull_request:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  POLICY: refs/remotes/origin/release-policy:world.yaml
  WORLD_URL: ${{ vars.WORLD_URL }}
  WORLD_SHA256: ${{ vars.WORLD_SHA256 }}

defaults:
  run:
    shell: bash

jobs:
  # It signs with a key that is thrown away, so its evidence can release nothing.
  preview:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
        with: {fetch-depth: 0, submodules: recursive, persist-credentials: false}
      - name: Install World
        run: &install |
          curl --fail --silent --show-error --location --output "$RUNNER_TEMP/world" "$WORLD_URL"
          echo "$WORLD_SHA256  $RUNNER_TEMP/world" | sha256sum --check
          sudo install "$RUNNER_TEMP/world" /usr/local/bin/world
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Attest
        run: |
          world gate keygen "$RUNNER_TEMP/key" "$RUNNER_TEMP/key.pub"
          world gate attest --commit "$GITHUB_SHA" --policy "$POLICY" --key "$RUNNER_TEMP/key" \
            --out "$RUNNER_TEMP/evidence.tar" --summary "$GITHUB_STEP_SUMMARY"

  gate:
    if: github.event_name == 'push'
    runs-on: ubuntu-24.04
    environment: release
    steps:
      - uses: actions/checkout@v7
        with: {fetch-depth: 0, submodules: recursive, persist-credentials: false}
      - name: Install World
        run: *install
      - name: Attest and authorize
        env:
          DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
          WORLD_GATE_KEY: ${{ secrets.WORLD_GATE_KEY }}
          WORLD_GATE_PUBLIC_KEY: ${{ vars.WORLD_GATE_PUBLIC_KEY }}
        run: |
          git merge-base --is-ancestor "$GITHUB_SHA" "refs/remotes/origin/$DEFAULT_BRANCH" ||
            { echo "The tag is not on $DEFAULT_BRANCH." >&2; exit 1; }
          out=$RUNNER_TEMP/release
          mkdir "$out"
          world gate attest --commit "$GITHUB_SHA" --policy "$POLICY" --key <(printenv WORLD_GATE_KEY) \
            --out "$out/evidence.tar" --export "$out" --summary "$GITHUB_STEP_SUMMARY"
          world gate authorize "$out/evidence.tar" --commit "$GITHUB_SHA" --policy "$POLICY" \
            --key <(printenv WORLD_GATE_PUBLIC_KEY) --sign <(printenv WORLD_GATE_KEY) \
            --out "$out/authorization.json" --summary "$out/summary.md"
      - uses: actions/upload-artifact@v7
        with: {name: release, path: "${{ runner.temp }}/release", if-no-files-found: error}

  # It starts only if the gate authorized, and it runs none of the project's code.
  publish:
    needs: gate
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with: {name: release, path: release}
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release create "$GITHUB_REF_NAME" release/* --repo "$GITHUB_REPOSITORY" \
            --verify-tag --notes-file release/summary.md
