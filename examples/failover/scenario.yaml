# A monitor promotes the standby database when the primary's heartbeats stop.
# Here the primary never fails, so to promote is to have two primaries.
id: failover
seed: 3
clock: {horizon: 60s}

roles:
  - id: monitor
    delivery: {latency: 20ms, jitter: 30ms}

actors:
  - id: supervisor
    role: monitor
    rules:
      - id: health_check
        every: 5s
        cases:
          - {when: "age(kind='heartbeat') > 25s", then: promote}
          - {when: "age(kind='heartbeat') > 12s", then: warn}
        otherwise: carry_on
        harmful: [promote]

events:
  - {at: 1s, source: primary, kind: heartbeat}
  - {at: 11s, source: primary, kind: heartbeat}
  - {at: 21s, source: primary, kind: heartbeat}
  - {at: 31s, source: primary, kind: heartbeat}
  - {at: 41s, source: primary, kind: heartbeat}
  - {at: 51s, source: primary, kind: heartbeat}

faults:
  kinds: [drop, stall, clock_skew]
  max_faults: 2
  max_delay: 15s
  max_skew: 2s
