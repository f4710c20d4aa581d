{{- range include "devplugd.groups" . | fromYaml }}
{{- if .driver }}
{{- $name := print .name "." $.Release.Namespace }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ quote .name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- toYaml .selector | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $name }}
  labels: {{- toYaml .selector | nindent 4 }}
rules:
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch, create, update, delete]}
  # The kubelet names only a claim, so the daemon reads the claim to learn its devices.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  # The daemon needs the UID of the Node, which owns the ResourceSlices.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $name }}
  labels: {{- toYaml .selector | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote .name }}, namespace: {{ quote $.Release.Namespace }}}
---
# A role cannot tell nodes apart, so this policy does. It allows any driver name, so that a daemon can
# clean up after its driver has been renamed.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ quote $name }}
  labels: {{- toYaml .selector | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceslices], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: is-devplugd
      expression: request.userInfo.username == "system:serviceaccount:{{ $.Release.Namespace }}:{{ .name }}"
  variables:
    - name: nodes
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
  validations:
    - expression: '[object, oldObject].all(slice, slice == null || slice.spec.?nodeName.orValue("") in variables.nodes)'
      message: devplugd may write only the slices of its pod's node
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ quote $name }}
  labels: {{- toYaml .selector | nindent 4 }}
spec:
  policyName: {{ quote $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
