{{- range include "devplugd.groups" . | fromYaml }}
{{- if or .usesApi .scc .bootService }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ quote .name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- toYaml .labels | nindent 4 }}
{{- end }}
{{- if .scc }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  # A binding's role cannot be changed, so its name has the SCC.
  name: {{ print .name ".scc." .scc | quote }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- toYaml .labels | nindent 4 }}
{{ include "devplugd.sccBinding" (dict "scc" .scc "account" .name "namespace" $.Release.Namespace) }}
{{- end }}
{{- if .bootService }}
{{- $name := print .name ".boot-service" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ quote $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- toYaml .labels | nindent 4 }}
rules:
  # A pod that stops removes the boot service if its DaemonSet has gone, or if this right has.
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [{{ quote .name }}], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ quote $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- toYaml .labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote .name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- if .usesApi }}
{{- $name := print .name "." $.Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $name }}
  labels: {{- toYaml .labels | nindent 4 }}
rules:
  {{- if .driver }}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch, create, update, delete]}
  # The kubelet names only a claim, so the daemon reads the claim to learn its devices.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  # A container's variables depend on all the claims that it takes, and on who shares those.
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, watch]}
  # The second of these rights is needed from Kubernetes 1.36 on.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status], verbs: [patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/driver], resourceNames: [{{ quote .driver }}], verbs: ["associated-node:patch"]}
  # The daemon checks that the API server has kept each extendedResourceName.
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list]}
  # The daemon needs the UID of the Node, which owns the ResourceSlices.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  {{- end }}
  {{- if .hasCluster }}
  # The daemon follows its Node's labels.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  {{- end }}
  {{- if .writes.labels }}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  {{- end }}
  {{- if .writes.condition }}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  {{- end }}
  {{- if .writes.node_devices }}
  - {apiGroups: [devplugd.io], resources: [nodedevices], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [devplugd.io], resources: [nodedevices/status], verbs: [patch, update]}
  {{- if .cleanNodes }}
  # A daemon does not get this right, because it could drop the spec's cordons with it.
  - {apiGroups: [devplugd.io], resources: [nodedevices], verbs: [delete]}
  {{- end }}
  {{- end }}
  {{- if .writes.events }}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  {{- end }}
  {{- if or .writes.events .writes.evictions }}
  # An Event or an eviction names the pod's UID, which the kubelet does not tell.
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  {{- end }}
  {{- if .writes.evictions }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $name }}
  labels: {{- toYaml .labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote .name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
