route:
  receiver: nobody
  # `world` keeps apart the worlds that are played side by side.
  group_by: [world, alertname, cluster]
  group_wait: 1s
  routes:
    - matchers: [alertname="InstanceDown"]
      receiver: pager

inhibit_rules:
  - source_matchers: [alertname="ClusterDown"]
    target_matchers: [alertname="InstanceDown"]
    equal: [world, cluster]

receivers:
  - name: nobody
  - name: pager
    webhook_configs:
      - url: http://127.0.0.1:9099/page
        send_resolved: false
