# A gateway keeps the last word that it received on each user's access.
# It can be fooled in several ways: a revocation that is late or lost, a grant that
# overtakes it, and an old grant that is delivered again. Adding `by=payload.version`
# to `latest` cures the last two.
id: revoked_permission
seed: 11
clock: {horizon: 30m}

roles:
  - id: gateway
    delivery: {latency: 50ms, jitter: 20ms}
    links:
      directory: {latency: 3s, jitter: 2s, ordering: network}

actors:
  - id: authorizer
    role: gateway
    rules:
      - id: allow_or_deny
        on: request
        per: payload.user
        when: latest(payload.access, kind='permission') = 'granted'
        then: allow
        otherwise: deny
        harmful: [allow]

events:
  - {id: grant-u17, at: 1m, source: directory, kind: permission, payload: {user: u17, access: granted, version: 1}}
  - {id: grant-u42, at: 2m, source: directory, kind: permission, payload: {user: u42, access: granted, version: 1}}
  - {id: read-report, at: 5m, source: browser, kind: request, payload: {user: u17, path: /reports/q1}}
  - {id: revoke-u17, at: 10m, source: directory, kind: permission, payload: {user: u17, access: revoked, version: 2}}
  - {id: export-customers, at: 10m 20s, source: browser, kind: request, payload: {user: u17, path: /customers.csv}}
  - {id: read-wiki, at: 12m, source: browser, kind: request, payload: {user: u42, path: /wiki}}
