{{- range include "devplugd.groups" . | fromYaml }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ quote .name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- toYaml .selector | nindent 4 }}
data: {{- toYaml (dict "config.toml" .config) | nindent 2 }}
{{- end }}
