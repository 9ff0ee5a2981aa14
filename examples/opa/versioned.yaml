# As scenario.yaml, with a policy that takes the change of the highest version. Order no longer
# matters to it, but no policy can know of a revocation that has not arrived. The events are made up.
id: opa_versioned
clock: {horizon: 2m}

system:
  start: [opa, run, --server, --addr, "127.0.0.1:8181", --skip-version-check, --log-level, error, versioned.rego]
  port: 8181
  ready: {get: /health}
  reset: {put: /v1/data/changes/$world, json: []}
  send:
    permission:
      patch: /v1/data/changes/$world
      json: [{op: add, path: /-, value: $payload}]
  decisions:
    allow_or_deny:
      ask:
        post: /v1/data/gateway/allow
        json: {input: {world: $world, user: $payload.user}}
      read: body.result
      values: {true: allow, false: deny}

roles:
  - id: opa

actors:
  - id: gateway
    role: opa
    rules:
      - id: allow_or_deny
        on: request
        per: payload.user
        when: latest(payload.access, kind='permission', by=payload.version) = 'granted'
        then: allow
        otherwise: deny
        harmful: [allow]

events:
  - {id: grant, at: 10s, source: directory, kind: permission, payload: {user: u17, access: granted, version: 1}}
  - {id: read-report, at: 15s, source: browser, kind: request, payload: {user: u17}}
  - {id: revocation, at: 20s, source: directory, kind: permission, payload: {user: u17, access: revoked, version: 2}}
  - {id: export-customers, at: 45s, source: browser, kind: request, payload: {user: u17}}

faults: {kinds: [delay], max_faults: 2, max_delay: 1m}
