# The release gate for GitLab CI. Include it from .gitlab-ci.yml, and set up:
#
# - A protected branch `release-policy` that holds world.yaml, and protected tags `v*`.
# - The private key as the variable WORLD_GATE_KEY: of the type File, protected, and scoped to the
#   environment `release`. The public key as WORLD_GATE_PUBLIC_KEY, of the type File.
# - A runner tagged `world`, and a protected one tagged `world-release` that no other job shares. Each has
#   git, `world` and your toolchain, and passes `world doctor`, which Docker's default profile does not.

.world-gate:
  tags: [world]
  variables:
    GIT_DEPTH: "0"
    GIT_SUBMODULE_STRATEGY: recursive
    POLICY: refs/remotes/origin/release-policy:world.yaml
  before_script:
    - git fetch --no-tags origin "+refs/heads/release-policy:refs/remotes/origin/release-policy"
    # The commit may have brought a folder or a link of this name.
    - rm -rf world-release && mkdir world-release

# It signs with a key that is thrown away, so its evidence can release nothing.
gate-preview:
  extends: .world-gate
  stage: test
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - keys=$(mktemp -d)
    - world gate keygen "$keys/key" "$keys/key.pub"
    - world gate attest --commit "$CI_COMMIT_SHA" --policy "$POLICY" --key "$keys/key"
      --out world-release/evidence.tar --summary world-release/summary.md
  artifacts:
    when: always
    expose_as: release gate
    paths: [world-release/summary.md]

gate:
  extends: .world-gate
  stage: test
  tags: [world-release]
  environment: {name: release, action: prepare}
  rules: &protected-tag
    - if: $CI_COMMIT_TAG =~ /^v/ && $CI_COMMIT_REF_PROTECTED == "true"
  script:
    - git fetch --no-tags origin "+refs/heads/$CI_DEFAULT_BRANCH:refs/remotes/origin/$CI_DEFAULT_BRANCH"
    - git merge-base --is-ancestor "$CI_COMMIT_SHA" "refs/remotes/origin/$CI_DEFAULT_BRANCH" ||
      { echo "The tag is not on $CI_DEFAULT_BRANCH." >&2; exit 1; }
    - world gate attest --commit "$CI_COMMIT_SHA" --policy "$POLICY" --key "$WORLD_GATE_KEY"
      --out world-release/evidence.tar --export world-release
    - world gate authorize world-release/evidence.tar --commit "$CI_COMMIT_SHA" --policy "$POLICY"
      --key "$WORLD_GATE_PUBLIC_KEY" --sign "$WORLD_GATE_KEY"
      --out world-release/authorization.json --summary world-release/summary.md
  artifacts:
    paths: [world-release/]

# It starts only if the gate authorized, and it runs none of the project's code.
publish:
  stage: deploy
  needs: [gate]
  image: registry.gitlab.com/gitlab-org/cli:latest
  rules: *protected-tag
  variables:
    GIT_STRATEGY: empty
  script:
    - glab auth login --hostname "$CI_SERVER_HOST" --job-token "$CI_JOB_TOKEN"
    - glab release create "$CI_COMMIT_TAG" world-release/* --repo "$CI_PROJECT_URL"
      --use-package-registry --notes-file world-release/summary.md
