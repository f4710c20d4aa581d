# These are Prometheus alert rules. The chart's value `prometheusRule` installs them for the Prometheus
# operator.
groups:
  - name: devplugd
    rules:
      - alert: DevplugdDown
        # This covers any target that was devplugd within the last day, whatever its job is called.
        expr: up == 0 and on (job, instance) last_over_time(devplugd_build_info[1d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: devplugd on {{ $labels.instance }} does not answer, or does not serve.

      - alert: DevplugdNotRegistered
        expr: devplugd_registered == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The kubelet on {{ $labels.instance }} does not get {{ $labels.resource }} from devplugd.

      - alert: DevplugdBackendFailed
        expr: devplugd_backend_status{status="failed"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Backend {{ $labels.backend }} on {{ $labels.instance }} cannot scan.

      - alert: DevplugdBackendWaiting
        # The delay is long enough for a driver to be built.
        expr: devplugd_backend_status{status=~"waiting|starting"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Backend {{ $labels.backend }} on {{ $labels.instance }} is still {{ $labels.status }}.

      - alert: DevplugdDeviceUnhealthy
        expr: devplugd_devices{health="unhealthy"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of {{ $labels.resource }} on {{ $labels.instance }} are unhealthy."

      - alert: DevplugdHeldDeviceUnhealthy
        expr: devplugd_device_holder_info and on (job, instance, resource, device) devplugd_unhealthy_device_info
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Pod {{ $labels.holder_namespace }}/{{ $labels.holder_pod }} holds the unhealthy {{ $labels.device }}.

      - alert: DevplugdHeldDeviceReplugged
        expr: devplugd_device_holder_replugged == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} was replugged. Restart its container in pod {{ $labels.holder_namespace }}/{{ $labels.holder_pod }}."

      - alert: DevplugdDevicesLost
        # A device that is gone for good leaves the list, and so is not unhealthy any more.
        expr: |
          sum without (health) (devplugd_devices) < sum without (health) (devplugd_devices offset 1h)
          unless on (job, instance) increase(devplugd_config_reloads_total{result="applied"}[1h]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.resource }} on {{ $labels.instance }} has fewer devices than an hour ago."

      - alert: DevplugdResourceEmpty
        # A resource that never had a device on a node is normal in a mixed cluster. A resource that is
        # named after an attribute vanishes with its last device, and counts unless the config changed.
        expr: |
          max_over_time(devplugd_allocatable[1d]) > 0
          unless on (job, instance, resource) (devplugd_allocatable > 0 or devplugd_devices{health="cordoned"} > 0)
          and on (job, instance) devplugd_build_info
          unless (
            max_over_time(devplugd_allocatable[1d]) unless on (job, instance, resource) devplugd_allocatable
            and on (job, instance) (
              count by (job, instance) (count by (job, instance, digest) (last_over_time(devplugd_config_info[1d]))) > 1
              or increase(devplugd_config_reloads_total{result="applied"}[1d]) > 0
            )
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.resource }} on {{ $labels.instance }} had healthy devices, and now has none."

      - alert: DevplugdDevicesMissing
        expr: devplugd_missing_devices > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.resource }} on {{ $labels.instance }} lacks {{ $value }} of the devices that it expects."

      - alert: DevplugdGroupsOverlap
        expr: devplugd_node_problem{problem="groups_overlap"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is in two of the chart's groups, and offers the devices of only one."

      - alert: DevplugdWrongKubeletRoot
        expr: devplugd_node_problem{problem="kubelet_root"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The kubelet's root directory on {{ $labels.instance }} is not the one that devplugd was given.

      - alert: DevplugdClusterStale
        expr: devplugd_cluster_synced == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: devplugd on {{ $labels.instance }} cannot keep its {{ $labels.object }} up to date in the cluster.

      - alert: DevplugdClusterWritesFrequent
        # At rest there is one write in five minutes. Many more mean flapping, or a second writer.
        expr: increase(devplugd_cluster_writes_total[15m]) > 30
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: devplugd on {{ $labels.instance }} keeps writing its {{ $labels.object }} to the API server.

      - alert: DevplugdConfigRefused
        expr: devplugd_config_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: devplugd on {{ $labels.instance }} refuses its config, and serves the last good one.

      - alert: DevplugdWorkerRestarting
        expr: increase(devplugd_worker_restarts_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: The worker of {{ $labels.backend }} on {{ $labels.instance }} keeps failing.

      - alert: DevplugdReconnecting
        # The count is divided by the number of resources, because one kubelet restart ends all registrations.
        expr: |
          sum without (cause) (increase(devplugd_reconnects_total[15m]))
          / count without (resource) (devplugd_registered) > 5
        labels: {severity: warning}
        annotations:
          summary: devplugd on {{ $labels.instance }} keeps losing the kubelet.

      - alert: DevplugdAllocationRefused
        expr: increase(devplugd_refused_allocations_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A pod on {{ $labels.instance }} failed because devplugd refused its devices.

      - alert: DevplugdDraNotRegistered
        expr: devplugd_dra_registered == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The kubelet on {{ $labels.instance }} cannot call the DRA driver {{ $labels.driver }}.

      - alert: DevplugdSlicesStale
        expr: devplugd_dra_published == 0 and devplugd_dra_registered == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The ResourceSlices of {{ $labels.driver }} on {{ $labels.instance }} may be out of date.

      - alert: DevplugdClaimRefused
        # The kubelet asks again about once a minute, for as long as the pod waits.
        expr: increase(devplugd_dra_refused_claims_total[3m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A pod on {{ $labels.instance }} waits for a claim that devplugd refuses.
