{{- range include "devplugd.groups" . | fromYaml }}
{{- if .metricsPort }}
---
# Prometheus finds the pods through this Service.
apiVersion: v1
kind: Service
metadata:
  name: {{ quote .name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- toYaml .labels | nindent 4 }}
spec:
  clusterIP: None
  # The metrics of a pod that is not ready are the ones that show what is wrong.
  publishNotReadyAddresses: true
  selector: {{- toYaml .selector | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .metricsPort }}}
{{- end }}
{{- end }}
