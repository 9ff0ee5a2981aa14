# A warehouse ships an order unless it has heard that the order was cancelled.
id: shipping
seed: 1 # fixes the jitter below
clock: {horizon: 1h}

# Who hears of events, and how quickly.
roles:
  - id: warehouse
    delivery: {latency: 2s, jitter: 1s}

# What really happens.
events:
  - {id: order-17, at: 5m, source: shop, kind: order, payload: {order: 17}}
  - {id: cancel-17, at: 28m, source: support, kind: cancellation, payload: {order: 17}}

# Who decides, on what their role has received by then. A decision is wrong if the
# same rule, over all that has really happened, would choose otherwise.
actors:
  - id: dispatcher
    role: warehouse
    rules:
      - id: ship_or_keep
        at: 30m
        per: payload.order
        when: exists(kind='order') and not exists(kind='cancellation')
        then: ship
        otherwise: keep

# What the system must survive. Uncomment this, and `world explore` proves that it does.
# faults: {kinds: [delay, duplicate, reorder], max_faults: 2, max_delay: 90s}
