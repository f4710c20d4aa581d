# These are Prometheus alert rules. Under the Prometheus operator, use this file as the `spec` of a
# PrometheusRule.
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
