{{- range $v := include "devplugd.groups" . | fromYaml }}
{{- if .mpsRoot }}
{{- $selector := merge (dict "app.kubernetes.io/name" (print .appName "-mps")) .selector }}
{{- $paths := list }}
{{- range include "devplugd.hostPaths" . | fromYamlArray }}{{ if eq .name "driver" }}{{ $paths = append $paths . }}{{ end }}{{ end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ print .name ".mps" | quote }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- toYaml (merge (dict) $selector .labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  # The MPS control daemons end with this pod, and so do their clients. An upgrade must not replace it.
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels: {{- toYaml (merge (dict) $selector .podLabels .labels) | nindent 8 }}
    spec:
      # MPS knows its clients by their process IDs.
      hostPID: true
      # The pod must start on a node that has no CNI yet.
      hostNetwork: true
      {{- if .scc }}
      serviceAccountName: {{ quote .name }}
      {{- end }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector: {{- toYaml (merge (dict) .nodeSelector (dict "kubernetes.io/os" "linux")) | nindent 8 }}
      {{- range $key := list "affinity" "tolerations" "priorityClassName" "runtimeClassName" "imagePullSecrets" }}
      {{- with get $v $key }}{{ toYaml (dict $key .) | nindent 6 }}{{ end }}
      {{- end }}
      containers:
        - name: mps
          image: {{ quote .imageName }}
          imagePullPolicy: {{ .image.pullPolicy }}
          args: [mps, --root, {{ quote .mpsRoot }}]
          env: {{- include "devplugd.env" (omit . "bootService" "bridge") | nindent 12 }}
          # The supervisor mounts shared memory on the host, and sets the GPUs' compute mode.
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          # There is no limit, because the MPS servers' memory grows with their clients.
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: mps, mountPath: {{ quote .mpsRoot }}, mountPropagation: Bidirectional}
            {{- include "devplugd.hostMounts" $paths | trim | nindent 12 }}
      volumes:
        {{- include "devplugd.hostVolumes" (append $paths (dict "name" "mps" "path" .mpsRoot)) | trim | nindent 8 }}
{{- end }}
{{- end }}
