# A program in any language, over JSON lines, in virtual time. Its rule suggests a margin of four
# minutes, but the code holds a threshold that the rule does not mention. The events are made up.
id: lock
clock: {horizon: 10m}

system:
  start: [python3, lock.py]
  decisions:
    entry: {}

roles:
  - id: lock
    delivery: {latency: 1s}

actors:
  - id: door
    role: lock
    rules:
      - id: entry
        on: swipe
        per: payload.badge
        when: exists(kind='revocation')
        then: stay_shut
        otherwise: open
        harmful: [open]

events:
  - {id: revoke-b7, at: 1m, source: security, kind: revocation, payload: {badge: b7}}
  - {id: b7-at-the-door, at: 5m, source: reader, kind: swipe, payload: {badge: b7}}

faults: {kinds: [delay, duplicate], max_delay: 1m}
