# World's own release policy. docs/gate.md says how to use it.
release:
  setup: {run: cargo fetch --locked, allow_net: crates}
  tests:
    format: cargo fmt --all --check
    # The other crates' tests start sandboxes, which cannot be done inside one. WORLDLINE's files are not in the commit.
    unit: >-
      cargo test --frozen --package world-core --package world-store --package world-lang
      --package world-sim --package world-gate -- --skip worldline::
  scenarios: [examples/payout/repaired.yaml]
  invariants: [decision.consistent_with_truth]
  faults: {kinds: [delay, duplicate, reorder], max_faults: 2, max_delay: 2m}
  repairs:
    payout: {before: examples/payout/scenario.yaml, after: examples/payout/repaired.yaml}
  contracts:
    - examples/transitions/*.ail
    - {files: crates/world-kernel/tools/plan.ail, functions: [neverClimbs, mayChange, isSource]}
  required:
    - {claim_pattern: "scenario:*", min_kind: PROVED_WITHIN_MODEL}
  max_age: 24h
