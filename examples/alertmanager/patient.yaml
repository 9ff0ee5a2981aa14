# As scenario.yaml, with a `group_wait` that outlasts the longest delay. The alerts are made up.
id: alertmanager_patient
clock: {horizon: 1s}

system:
  # Outside Debian and Ubuntu, the program is named `alertmanager`.
  start:
    - prometheus-alertmanager
    - --config.file=long-wait.yml
    - --storage.path=/tmp/alerts
    - --web.listen-address=127.0.0.1:9093
    - --cluster.listen-address=
  port: 9093
  ready: {get: /-/ready}
  time: real
  callback_port: 9099
  send:
    "*":
      post: /api/v2/alerts
      json:
        - labels: {alertname: $kind, cluster: $payload.cluster, world: $world}
  decisions:
    page_or_not:
      callback: /page
      match: {body.commonLabels.cluster: $payload.cluster}
      wait: 1500ms
      option: page
      nothing: silence

roles:
  - id: alertmanager

actors:
  - id: pager
    role: alertmanager
    rules:
      - {id: page_or_not, on: InstanceDown, options: [page, silence], harmful: [page]}

events:
  - {id: east-down, at: 0s, source: prometheus-global, kind: ClusterDown, payload: {cluster: east}}
  - {id: east-db-down, at: 0s, source: prometheus-east, kind: InstanceDown, payload: {cluster: east}}
  # This one should page, which shows that a page can be heard.
  - {id: west-db-down, at: 100ms, source: prometheus-west, kind: InstanceDown, payload: {cluster: west}}

faults: {kinds: [delay], max_faults: 1, max_delay: 500ms}
