{{- range include "devplugd.groups" . | fromYaml }}
{{- /* With --reuse-values, checkConfig is unset in a release that is older than that value. */}}
{{- if and (ne (toString .checkConfig) "false") (not .cleanNodes) }}
{{- /* This name keeps the pod out of the selectors of the DaemonSet and the Service. */}}
{{- $labels := merge (dict "app.kubernetes.io/name" (print .appName "-check")) .labels }}
{{- /* No group's name has a dot, so this is never another group's ConfigMap. */}}
{{- $configMap := .existingConfigMap | default (print .name ".check") }}
{{- $pod := include "devplugd.check.pod" (merge (dict "configMap" $configMap) .) }}
{{- /* A Job's pod cannot be changed, so `kubectl apply` needs a new Job name for each new pod. */}}
{{- $digest := print (toJson .) $pod | sha256sum | trunc 8 }}
{{- /* The Job runs before the upgrade makes anything, so what it needs is made of hooks too. */}}
{{- $needs := list }}
{{- if not .existingConfigMap }}{{ $needs = append $needs (dict "apiVersion" "v1" "kind" "ConfigMap" "data" .files) }}{{ end }}
{{- $name := print .name ".check" }}
{{- if .scc }}
{{- $binding := include "devplugd.sccBinding" (dict "scc" .scc "account" $name "namespace" $.Release.Namespace) | fromYaml }}
{{- $needs = concat $needs (list (dict "apiVersion" "v1" "kind" "ServiceAccount") (merge (dict "apiVersion" "rbac.authorization.k8s.io/v1" "kind" "RoleBinding") $binding)) }}
{{- end }}
{{- range $needs }}
---
{{ toYaml . }}
metadata:
  name: {{ quote $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: "{{ trunc 48 .name }}-check-{{ $digest }}"
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  # This is less than Helm's own five minutes, so that Helm can give the reason.
  activeDeadlineSeconds: 240
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels: {{- toYaml $labels | nindent 8 }}
    spec: {{- nindent 6 $pod }}
{{- end }}
{{- end }}
