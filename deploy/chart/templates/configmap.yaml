{{- range include "devplugd.groups" . | fromYaml }}
{{- if not .existingConfigMap }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ quote .name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- toYaml .labels | nindent 4 }}
data: {{- toYaml .files | nindent 2 }}
{{- end }}
{{- end }}
