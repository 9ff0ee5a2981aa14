# How to read payouts.csv, and the rule that the payout service is taken to follow.
id: recorded_payouts
log:
  time: created_at
  received: ingested_at
  kind: type
  source: service
  id: event_id
  corrects: reverses
  licence: made up for this example

actors:
  - id: payer
    role: payouts
    rules:
      - id: pay_or_block
        on: payout_request
        per: payload.merchant
        when: exists(kind='fraud_hold', not_corrected)
        then: block
        otherwise: pay
        harmful: [pay]
