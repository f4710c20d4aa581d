{{- range include "devplugd.groups" . | fromYaml }}
{{- if .metricsPort }}
---
# For Prometheus to find the pods.
apiVersion: v1
kind: Service
metadata:
  name: {{ quote .name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- toYaml .selector | nindent 4 }}
spec:
  clusterIP: None
  # A pod that is not ready has the most to tell.
  publishNotReadyAddresses: true
  selector: {{- toYaml .selector | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .metricsPort }}}
{{- end }}
{{- end }}
