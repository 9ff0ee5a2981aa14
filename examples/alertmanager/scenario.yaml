# When a whole cluster is down, Alertmanager should not also page for each instance in it. It waits
# `group_wait` for the cluster's alert, and pages if that is any later. The alerts are made up.
# The rule has no `when`: what Alertmanager does when all is on time is taken to be right.
id: alertmanager
clock: {horizon: 1s}

system:
  # Outside Debian and Ubuntu, the program is named `alertmanager`.
  start:
    - prometheus-alertmanager
    - --config.file=short-wait.yml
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
      wait: 800ms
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
