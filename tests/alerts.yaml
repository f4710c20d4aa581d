# For promtool. Each alert is silent at first, and then fires for node `a` alone.
rule_files: [../deploy/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: 'up{instance="a"}'
        values: 1 1 0x20
      - series: 'up{instance="b"}'
        values: 0x22
      - series: 'devplugd_build_info{instance="a"}'
        values: 1 1 stale
    alert_rule_test:
      - {eval_time: 4m, alertname: DevplugdDown}
      - eval_time: 15m
        alertname: DevplugdDown
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: "devplugd on a does not answer, or does not serve."}

  - interval: 1m
    input_series:
      - series: 'devplugd_registered{instance="a",resource="r"}'
        values: 1 0x9
      - series: 'devplugd_registered{instance="b",resource="r"}'
        values: 1 0 1x8
    alert_rule_test:
      - {eval_time: 2m, alertname: DevplugdNotRegistered}
      - eval_time: 4m
        alertname: DevplugdNotRegistered
        exp_alerts:
          - exp_labels: {instance: a, resource: r, severity: critical}
            exp_annotations: {summary: "The kubelet on a does not get r from devplugd."}

  - interval: 1m
    input_series:
      - series: 'devplugd_backend_status{instance="a",backend="x",status="failed"}'
        values: 1x9
      - series: 'devplugd_backend_status{instance="b",backend="x",status="waiting"}'
        values: 1x9
    alert_rule_test:
      - {eval_time: 1m, alertname: DevplugdBackendFailed}
      - eval_time: 3m
        alertname: DevplugdBackendFailed
        exp_alerts:
          - exp_labels: {instance: a, backend: x, status: failed, severity: critical}
            exp_annotations: {summary: "Backend x on a cannot scan."}

  - interval: 1m
    input_series:
      - series: 'devplugd_backend_status{instance="a",backend="x",status="waiting"}'
        values: 1x40
      - series: 'devplugd_backend_status{instance="b",backend="x",status="ok"}'
        values: 1x40
    alert_rule_test:
      - {eval_time: 20m, alertname: DevplugdBackendWaiting}
      - eval_time: 31m
        alertname: DevplugdBackendWaiting
        exp_alerts:
          - exp_labels: {instance: a, backend: x, status: waiting, severity: warning}
            exp_annotations: {summary: "Backend x on a is still waiting."}

  - interval: 1m
    input_series:
      - series: 'devplugd_devices{instance="a",resource="r",health="unhealthy"}'
        values: 2x9
      - series: 'devplugd_devices{instance="b",resource="r",health="cordoned"}'
        values: 1x9
    alert_rule_test:
      - {eval_time: 3m, alertname: DevplugdDeviceUnhealthy}
      - eval_time: 6m
        alertname: DevplugdDeviceUnhealthy
        exp_alerts:
          - exp_labels: {instance: a, resource: r, health: unhealthy, severity: warning}
            exp_annotations: {summary: "2 of r on a are unhealthy."}

  - interval: 1m
    input_series:
      - series: 'devplugd_unhealthy_device_info{instance="a",device="d",reason="x"}'
        values: 1x9
      - series: 'devplugd_device_holder_info{instance="a",device="d",holder_namespace="ns",holder_pod="p"}'
        values: 1x9
      - series: 'devplugd_device_holder_info{instance="b",device="d",holder_namespace="ns",holder_pod="q"}'
        values: 1x9
    alert_rule_test:
      - {eval_time: 0m, alertname: DevplugdHeldDeviceUnhealthy}
      - eval_time: 2m
        alertname: DevplugdHeldDeviceUnhealthy
        exp_alerts:
          - exp_labels: {instance: a, device: d, holder_namespace: ns, holder_pod: p, severity: critical}
            exp_annotations: {summary: "Pod ns/p holds the unhealthy d."}

  - interval: 1m
    input_series:
      - series: 'devplugd_device_holder_replugged{instance="a",device="d",holder_namespace="ns",holder_pod="p"}'
        values: 1x9
      - series: 'devplugd_device_holder_replugged{instance="a",device="d",holder_namespace="ns",holder_pod="q"}'
        values: 0x9
    alert_rule_test:
      - {eval_time: 0m, alertname: DevplugdHeldDeviceReplugged}
      - eval_time: 2m
        alertname: DevplugdHeldDeviceReplugged
        exp_alerts:
          - exp_labels: {instance: a, device: d, holder_namespace: ns, holder_pod: p, severity: warning}
            exp_annotations: {summary: "d was replugged. Restart its container in pod ns/p."}

  - interval: 1m
    input_series:
      - series: 'devplugd_devices{instance="a",resource="r",health="healthy"}'
        values: 8x70 7x30
      - series: 'devplugd_devices{instance="b",resource="r",health="healthy"}'
        values: 8x70 7x30
      - series: 'devplugd_config_reloads_total{instance="b",result="applied"}'
        values: 0x70 1x30
    alert_rule_test:
      - {eval_time: 75m, alertname: DevplugdDevicesLost}
      - eval_time: 90m
        alertname: DevplugdDevicesLost
        exp_alerts:
          - exp_labels: {instance: a, resource: r, severity: warning}
            exp_annotations: {summary: "r on a has fewer devices than an hour ago."}

  - interval: 1m
    input_series:
      - series: 'devplugd_config_refused{instance="a"}'
        values: 1x9
      - series: 'devplugd_config_refused{instance="b"}'
        values: 1 1 0x7
    alert_rule_test:
      - {eval_time: 3m, alertname: DevplugdConfigRefused}
      - eval_time: 6m
        alertname: DevplugdConfigRefused
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "devplugd on a refuses its config, and serves the last good one."}

  - interval: 1m
    input_series:
      - series: 'devplugd_worker_restarts_total{instance="a",backend="x"}'
        values: 0+1x20
      - series: 'devplugd_worker_restarts_total{instance="b",backend="x"}'
        values: 0 1x19
    alert_rule_test:
      - {eval_time: 1m, alertname: DevplugdWorkerRestarting}
      - eval_time: 10m
        alertname: DevplugdWorkerRestarting
        exp_alerts:
          - exp_labels: {instance: a, backend: x, severity: warning}
            exp_annotations: {summary: "The worker of x on a keeps failing."}

  - interval: 1m
    input_series:
      - series: 'devplugd_reconnects_total{instance="a",cause="stream"}'
        values: 0+1x20
      - series: 'devplugd_registered{instance="a",resource="r"}'
        values: 1x20
      - series: 'devplugd_reconnects_total{instance="b",cause="kubelet"}'
        values: 0x4 8x15
      - series: 'devplugd_registered{instance="b",resource="r"}'
        values: 1x20
      - series: 'devplugd_registered{instance="b",resource="s"}'
        values: 1x20
    alert_rule_test:
      - {eval_time: 2m, alertname: DevplugdReconnecting}
      - eval_time: 10m
        alertname: DevplugdReconnecting
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "devplugd on a keeps losing the kubelet."}

  - interval: 1m
    input_series:
      - series: 'devplugd_refused_allocations_total{instance="a"}'
        values: 0x4 1x9
      - series: 'devplugd_refused_allocations_total{instance="b"}'
        values: 3x14
    alert_rule_test:
      - {eval_time: 3m, alertname: DevplugdAllocationRefused}
      - eval_time: 6m
        alertname: DevplugdAllocationRefused
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "A pod on a failed because devplugd refused its devices."}

  - interval: 1m
    input_series:
      - series: 'devplugd_dra_registered{instance="a",driver="d"}'
        values: 1 0x7 1x12
      - series: 'devplugd_dra_published{instance="a",driver="d"}'
        values: 1 0x20
      - series: 'devplugd_dra_refused_claims_total{instance="a"}'
        values: 0+1x20
      - series: 'devplugd_dra_refused_claims_total{instance="b"}'
        values: 0 1x20
    alert_rule_test:
      - {eval_time: 2m, alertname: DevplugdDraNotRegistered}
      - eval_time: 4m
        alertname: DevplugdDraNotRegistered
        exp_alerts:
          - exp_labels: {instance: a, driver: d, severity: critical}
            exp_annotations: {summary: "The kubelet on a cannot call the DRA driver d."}
      - {eval_time: 8m, alertname: DevplugdSlicesStale}
      - eval_time: 15m
        alertname: DevplugdSlicesStale
        exp_alerts:
          - exp_labels: {instance: a, driver: d, severity: warning}
            exp_annotations: {summary: "The ResourceSlices of d on a may be out of date."}
      - {eval_time: 4m, alertname: DevplugdClaimRefused}
      - eval_time: 7m
        alertname: DevplugdClaimRefused
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "A pod on a waits for a claim that devplugd refuses."}

  # Node `b` has a new config, `c` has another config after a restart, and `d` is down.
  - interval: 1m
    input_series:
      - series: 'devplugd_allocatable{instance="a",resource="emptied"}'
        values: 2 2 0x20
      - series: 'devplugd_allocatable{instance="a",resource="vanished"}'
        values: 2 2 stale
      - series: 'devplugd_allocatable{instance="a",resource="never"}'
        values: 0x22
      - series: 'devplugd_allocatable{instance="a",resource="fewer"}'
        values: 2 2 1x20
      - series: 'devplugd_allocatable{instance="a",resource="cordoned"}'
        values: 2 2 0x20
      - series: 'devplugd_devices{instance="a",resource="cordoned",health="cordoned"}'
        values: 0 0 2x20
      - series: 'devplugd_allocatable{instance="b",resource="removed"}'
        values: 2 2 stale
      - series: 'devplugd_config_reloads_total{instance="b",result="applied"}'
        values: 0 0 1x20
      - series: 'devplugd_allocatable{instance="c",resource="removed"}'
        values: 2 2 stale
      - series: 'devplugd_config_info{instance="c",digest="1"}'
        values: 1 1 stale
      - series: 'devplugd_config_info{instance="c",digest="2"}'
        values: _ _ 1x20
      - series: 'devplugd_allocatable{instance="d",resource="unknown"}'
        values: 2 2 stale
      - series: 'devplugd_build_info{instance="a"}'
        values: 1x22
      - series: 'devplugd_build_info{instance="b"}'
        values: 1x22
      - series: 'devplugd_build_info{instance="c"}'
        values: 1x22
    alert_rule_test:
      - {eval_time: 5m, alertname: DevplugdResourceEmpty}
      - eval_time: 15m
        alertname: DevplugdResourceEmpty
        exp_alerts:
          - exp_labels: {instance: a, resource: emptied, severity: critical}
            exp_annotations: {summary: "emptied on a had healthy devices, and now has none."}
          - exp_labels: {instance: a, resource: vanished, severity: critical}
            exp_annotations: {summary: "vanished on a had healthy devices, and now has none."}

  # A new config that leaves a resource with no device counts.
  - interval: 1m
    input_series:
      - series: 'devplugd_allocatable{instance="a",resource="r"}'
        values: 2 2 0x20
      - series: 'devplugd_config_reloads_total{instance="a",result="applied"}'
        values: 0 0 1x20
      - series: 'devplugd_build_info{instance="a"}'
        values: 1x22
    alert_rule_test:
      - {eval_time: 5m, alertname: DevplugdResourceEmpty}
      - eval_time: 15m
        alertname: DevplugdResourceEmpty
        exp_alerts:
          - exp_labels: {instance: a, resource: r, severity: critical}
            exp_annotations: {summary: "r on a had healthy devices, and now has none."}

  - interval: 1m
    input_series:
      - series: 'devplugd_missing_devices{instance="a",resource="r"}'
        values: 2x60
      - series: 'devplugd_missing_devices{instance="b",resource="r"}'
        values: 8 0x59
      - series: 'devplugd_node_problem{instance="a",problem="groups_overlap"}'
        values: 1x60
      - series: 'devplugd_node_problem{instance="a",problem="kubelet_root"}'
        values: 1x60
      - series: 'devplugd_node_problem{instance="b",problem="groups_overlap"}'
        values: 0x60
      - series: 'devplugd_node_problem{instance="b",problem="kubelet_root"}'
        values: 0x60
      - series: 'devplugd_cluster_synced{instance="a",object="labels"}'
        values: 0x60
      - series: 'devplugd_cluster_synced{instance="b",object="labels"}'
        values: 0x5 1x54
      - series: 'devplugd_cluster_writes_total{instance="a",object="labels"}'
        values: 0+6x60
      - series: 'devplugd_cluster_writes_total{instance="b",object="events"}'
        values: 0 200x59
    alert_rule_test:
      - {eval_time: 9m, alertname: DevplugdDevicesMissing}
      - eval_time: 11m
        alertname: DevplugdDevicesMissing
        exp_alerts:
          - exp_labels: {instance: a, resource: r, severity: warning}
            exp_annotations: {summary: "r on a lacks 2 of the devices that it expects."}
      - {eval_time: 1m, alertname: DevplugdGroupsOverlap}
      - eval_time: 6m
        alertname: DevplugdGroupsOverlap
        exp_alerts:
          - exp_labels: {instance: a, problem: groups_overlap, severity: critical}
            exp_annotations: {summary: "a is in two of the chart's groups, and offers the devices of only one."}
      - {eval_time: 4m, alertname: DevplugdWrongKubeletRoot}
      - eval_time: 6m
        alertname: DevplugdWrongKubeletRoot
        exp_alerts:
          - exp_labels: {instance: a, problem: kubelet_root, severity: warning}
            exp_annotations: {summary: "The kubelet's root directory on a is not the one that devplugd was given."}
      - {eval_time: 9m, alertname: DevplugdClusterStale}
      - eval_time: 11m
        alertname: DevplugdClusterStale
        exp_alerts:
          - exp_labels: {instance: a, object: labels, severity: warning}
            exp_annotations: {summary: "devplugd on a cannot keep its labels up to date in the cluster."}
      - {eval_time: 30m, alertname: DevplugdClusterWritesFrequent}
      - eval_time: 40m
        alertname: DevplugdClusterWritesFrequent
        exp_alerts:
          - exp_labels: {instance: a, object: labels, severity: warning}
            exp_annotations: {summary: "devplugd on a keeps writing its labels to the API server."}
