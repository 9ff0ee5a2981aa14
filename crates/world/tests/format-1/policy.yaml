release: {tests: {unit: sh check.sh}, scenarios: [payout.yaml], max_age: 24h}
