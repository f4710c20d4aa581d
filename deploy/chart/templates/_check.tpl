{{/* This pod checks a group's config. It may run on a node of another group. */}}
{{- define "devplugd.check.pod" -}}
{{- /* The check loads no NVML, so it gets neither the privilege nor the environment variables for that. */}}
{{- $withoutDriver := omit . "driverRoot" "hasSeparateHostRoot" }}
{{- /* The check needs the host only to load libraries, which may link to anything in hostPaths. */}}
{{- $paths := list }}
{{- range $path := include "devplugd.hostPaths" . | fromYamlArray }}
{{- $isNeeded := hasPrefix "host-" .name }}
{{- range $.libraryFiles }}{{ $isNeeded = or $isNeeded (hasPrefix (print ($path.mountPath | default $path.path | clean) "/") .) }}{{ end }}
{{- if $isNeeded }}{{ $paths = append $paths $path }}{{ end }}
{{- end -}}
restartPolicy: Never
# The pod must start on a node that has no CNI yet.
hostNetwork: true
{{- if .scc }}
serviceAccountName: {{ print .name ".check" | quote }}
{{- end }}
automountServiceAccountToken: false
enableServiceLinks: false
nodeSelector: {kubernetes.io/os: linux}
{{- with include "devplugd.check.preferences" . | fromYamlArray }}
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution: {{- toYaml . | nindent 6 }}
{{- end }}
tolerations: {{- include "devplugd.check.tolerations" . | nindent 2 }}
{{- range $key := list "priorityClassName" "imagePullSecrets" }}
{{- with get $ $key }}{{ toYaml (dict $key .) | nindent 0 }}{{ end }}
{{- end }}
{{- if .libraries }}
initContainers: {{- include "devplugd.initContainers" . | trim | nindent 2 }}
{{- end }}
containers:
  - name: check
    image: {{ quote .imageName }}
    imagePullPolicy: {{ .image.pullPolicy }}
    args: [check{{ range .extraArgs }}, {{ quote . }}{{ end }}]
    env: {{- include "devplugd.env" (omit $withoutDriver "bootService" "bridge") | nindent 6 }}
    securityContext: {{- include "devplugd.securityContext" $withoutDriver | nindent 6 }}
    resources: {{- toYaml .resources | nindent 6 }}
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
      - {name: config, mountPath: /etc/devplugd, readOnly: true}
      {{- if .libraries }}
      {{- include "devplugd.librariesMount" . | nindent 6 }}
      {{- end }}
      {{- with $paths }}{{ include "devplugd.hostMounts" . | trim | nindent 6 }}{{ end }}
      {{- with and .libraryFiles .extraVolumeMounts }}{{ toYaml . | nindent 6 }}{{ end }}
volumes:
  - name: config
    configMap: {name: {{ quote .configMap }}}
  {{- if .libraries }}
  - name: libraries
    emptyDir: {}
  {{- end }}
  {{- with $paths }}{{ include "devplugd.hostVolumes" . | trim | nindent 2 }}{{ end }}
  {{- with and .libraryFiles .extraVolumes }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{/* Turns the group's requirements for a node into preferences, because the group may have no nodes. */}}
{{- define "devplugd.check.preferences" -}}
{{- $selector := list }}
{{- range $key, $value := .nodeSelector }}
{{- $selector = append $selector (dict "key" $key "operator" "In" "values" (list $value)) }}
{{- end }}
{{- $required := ((.affinity).nodeAffinity).requiredDuringSchedulingIgnoredDuringExecution }}
{{- $preferences := list }}
{{- range ($required).nodeSelectorTerms | default (list dict) }}
{{- $term := deepCopy . }}
{{- with concat $selector (.matchExpressions | default list) }}{{ $_ := set $term "matchExpressions" . }}{{ end }}
{{- if $term }}{{ $preferences = append $preferences (dict "weight" 100 "preference" $term) }}{{ end }}
{{- end }}
{{- toYaml $preferences }}
{{- end }}

{{/*
Returns the group's tolerations, without those that would let the scheduler choose a node that is down. Such a node has
a NoExecute taint, so a toleration with no key is narrowed to the other effects. The last one matches
no taint, and keeps the API server from adding its own for that key.
*/}}
{{- define "devplugd.check.tolerations" -}}
{{- $down := "node.kubernetes.io/unreachable" }}
{{- $tolerations := list }}
{{- range $own := .tolerations }}
{{- if not (or .key .effect) }}
{{- range list "NoSchedule" "PreferNoSchedule" }}{{ $tolerations = append $tolerations (merge (dict "effect" .) $own) }}{{ end }}
{{- else if not (or (eq (toString .key) $down) (and (not .key) (eq .effect "NoExecute"))) }}
{{- $tolerations = append $tolerations $own }}
{{- end }}
{{- end }}
{{- toYaml (append $tolerations (dict "key" $down "effect" "NoExecute" "value" "never")) }}
{{- end }}
