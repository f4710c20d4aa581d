{{- $name := include "devplugd.fit" (include "devplugd.fullname" .) }}
{{- $labels := include "devplugd.labels" . | fromYaml }}
{{- with .Values.serviceMonitor }}
{{- if .enabled }}
{{- $hasPort := false }}
{{- range include "devplugd.groups" $ | fromYaml }}{{ $hasPort = or $hasPort .metricsPort }}{{ end }}
{{- if not $hasPort }}{{ fail "serviceMonitor would have nothing to scrape; add the table [metrics] with `listen = 9420` to the config" }}{{ end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ quote $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- toYaml (merge (dict) (.labels | default dict) $labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- toYaml (pick $labels "app.kubernetes.io/name" "app.kubernetes.io/instance") | nindent 6 }}
  endpoints:
    - port: metrics
      {{- with .interval }}
      interval: {{ quote . }}
      {{- end }}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
        # During an update, two pods have the node's address. Without their names they are one target,
        # so no device counts twice, and each series goes on across the update.
        - {action: labeldrop, regex: pod|container}
{{- end }}
{{- end }}
{{- with .Values.prometheusRule }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ quote $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- toYaml (merge (dict) (.labels | default dict) $labels) | nindent 4 }}
spec: {{- $.Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- end }}
{{- with .Values.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ print $name ".dashboard" | quote }}
  namespace: {{ .namespace | default $.Release.Namespace | quote }}
  labels: {{- toYaml (merge (dict) (.labels | default dict) (dict "grafana_dashboard" "1") $labels) | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data: {{- toYaml (dict "devplugd.json" ($.Files.Get "files/dashboard.json")) | nindent 2 }}
{{- end }}
{{- end }}
