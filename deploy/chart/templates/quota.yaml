{{- if .Values.priorityQuota }}
{{- $classes := list }}
{{- range include "devplugd.groups" . | fromYaml }}{{ $classes = append $classes .priorityClassName }}{{ end }}
{{- with compact $classes | uniq }}
# Some clusters admit a system priority class only in a namespace that has a quota for it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "devplugd.fit" (include "devplugd.fullname" $) | quote }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "devplugd.labels" $ | nindent 4 }}
spec:
  # The quota counts other programs' pods too, so it must never be reached.
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: {{ toJson . }}}
{{- end }}
{{- end }}
