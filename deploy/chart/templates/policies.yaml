{{- range $v := include "devplugd.groups" . | fromYaml }}
{{- $kinds := list }}
{{- if .writes.slices }}{{ $kinds = append $kinds "slices" }}{{ end }}
{{- if .writes.claims }}{{ $kinds = append $kinds "claims" }}{{ end }}
{{- if or .writes.labels .writes.condition }}{{ $kinds = append $kinds "nodes" }}{{ end }}
{{- if .writes.node_devices }}{{ $kinds = append $kinds "nodedevices" }}{{ end }}
{{- if .writes.events }}{{ $kinds = append $kinds "events" }}{{ end }}
{{- if .writes.evictions }}{{ $kinds = append $kinds "evictions" }}{{ end }}
{{- range $kind := ternary list $kinds (eq (toString .admissionPolicy) "false") }}
{{- if and $v.hasCluster (semverCompare "<1.30.0-0" $.Capabilities.KubeVersion.Version) }}
{{- fail "the admission policies for [cluster] need Kubernetes 1.30; set admissionPolicy to false to let each pod write to any node" }}
{{- end }}
{{- $name := print $v.name "." $.Release.Namespace (ternary "" (print "." $kind) (eq $kind "slices")) }}
---
# A role cannot tell nodes or fields apart, so this policy does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ quote $name }}
  labels: {{- toYaml $v.labels | nindent 4 }}
spec:
  matchConditions:
    - name: is-devplugd
      expression: request.userInfo.username == "system:serviceaccount:{{ $.Release.Namespace }}:{{ $v.name }}"
  variables:
    - name: nodes
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
  {{- include (print "devplugd.policy." $kind) $v | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ quote $name }}
  labels: {{- toYaml $v.labels | nindent 4 }}
spec:
  policyName: {{ quote $name }}
  validationActions: [Deny]
  {{- if eq $kind "evictions" }}
  # With no namespace named, these are the pods of the request's namespace.
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  {{- end }}
{{- end }}
{{- end }}
