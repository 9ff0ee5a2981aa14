release:
  setup: {run: fetch, allow_net: [crates], credentials: T=example.com, timeout: 1m}
  build: {run: make, artifacts: out/*}
  tests: {unit: {run: check, junit: "r/**/*.xml", min_tests: 2}}
  scenarios: [a.yaml, {files: "b/{c,d}?.yaml", strategy: guided, budget: 9}]
  faults: {kinds: [delay], max_delay: 1.5d}
  genomes: {g: {genome: g.json, immune: a.yaml}}
  contracts: {files: "*.ail", functions: f}
  provenance: main
required: [{claim_pattern: "tests:[a-z]*", min_kind: ATTESTED}]
forbid_producers_for_kinds: {UNKNOWN: "agent:*"}
