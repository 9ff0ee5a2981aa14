# A payout service pays a merchant on request, unless the risk team has put a hold on them.
# Holds travel by a slower queue than requests, so a request can overtake one.
id: payout
seed: 7
clock: {start: 2026-03-02T09:00:00Z, horizon: 1h}

roles:
  - id: payouts
    delivery: {latency: 200ms, jitter: 100ms}
    links:
      risk: {latency: 8s, jitter: 4s}

actors:
  - id: payer
    role: payouts
    rules:
      - id: pay_or_block
        on: kind='payout_request', once
        per: payload.merchant
        when: exists(kind='fraud_hold', not_corrected)
        then: block
        otherwise: pay
        harmful: [pay] # a payout blocked by mistake can be made later

events:
  - {id: request-1, at: 2026-03-02T09:05:00Z, source: api, kind: payout_request, payload: {merchant: m-204, amount: 120.50}}
  - {id: hold-1, at: 2026-03-02T09:10:00Z, source: risk, kind: fraud_hold, payload: {merchant: m-311}}
  - {id: release-1, at: 2026-03-02T09:14:00Z, source: risk, kind: correction, payload: {corrects: hold-1}}
  - {id: request-2, at: 2026-03-02T09:20:00Z, source: api, kind: payout_request, payload: {merchant: m-311, amount: 75.00}}
  - {id: hold-2, at: 2026-03-02T09:30:00Z, source: risk, kind: fraud_hold, payload: {merchant: m-204}}
  - {id: request-3, at: 2026-03-02T09:30:45Z, source: api, kind: payout_request, payload: {merchant: m-204, amount: 9800.00}}

faults:
  kinds: [delay, duplicate, reorder]
  max_faults: 2
  max_delay: 2m
