{{- $warnings := include "devplugd.groups.warnings" . | fromJsonArray }}
{{- range $group, $v := include "devplugd.groups" . | fromYaml }}
{{- $paths := include "devplugd.hostPaths" . | fromYamlArray }}
{{- range $awaited := .awaited }}
{{- $isMounted := false }}
{{- range concat $paths ($v.extraVolumeMounts | default list) }}{{ $isMounted = or $isMounted (hasPrefix (print (.mountPath | default .path | clean) "/") (print $awaited "/")) }}{{ end }}
{{- if not $isMounted }}{{ fail (printf "group %s waits for %v, which its pod could never see; add the directory to hostPaths" $group $awaited) }}{{ end }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ quote .name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- toYaml .labels | nindent 4 }}
  {{- /* `helm template` and Argo CD print no notes, but their diffs show this. */}}
  {{- with $warnings }}
  annotations: {{- toYaml (dict "devplugd.io/warning" (join " " .)) | nindent 4 }}
  {{- end }}
spec:
  selector:
    matchLabels: {{- toYaml .selector | nindent 6 }}
  {{- if .cleanNodes }}
  # A node cannot be cleaned while its old pod runs, and one node that waits must not hold up the others.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 100%}
  {{- else }}
  # The new pod starts beside the old and takes over. The old one stays as a standby until the new
  # one has been ready for a while.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: {{ .maxSurge }}, maxUnavailable: 0}
  minReadySeconds: 10
  {{- end }}
  template:
    metadata:
      labels: {{- toYaml (merge (dict) .selector .podLabels .labels) | nindent 8 }}
      {{- /* A pod cleans only once, so one that is left from an earlier cleaning must be replaced. */}}
      {{- with merge (ternary (dict "devplugd.io/cleaning" (toString $.Release.Revision)) dict (not (not .cleanNodes))) (.podAnnotations | default dict) }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      # The daemon needs the host's interfaces, routes and udev events. No port is declared, because two
      # pods share this network during an update.
      hostNetwork: true
      {{- if or .usesApi .scc .bootService }}
      serviceAccountName: {{ quote .name }}
      {{- end }}
      {{- if not (or .usesApi .bootService) }}
      automountServiceAccountToken: false
      {{- end }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      nodeSelector: {{- toYaml (merge (dict) .nodeSelector (dict "kubernetes.io/os" "linux")) | nindent 8 }}
      {{- range $key := list "affinity" "tolerations" "priorityClassName" "runtimeClassName" "imagePullSecrets" }}
      {{- with get $v $key }}{{ toYaml (dict $key .) | nindent 6 }}{{ end }}
      {{- end }}
      {{- if .libraries }}
      initContainers: {{- include "devplugd.initContainers" . | trim | nindent 8 }}
      {{- end }}
      containers:
        - name: devplugd
          image: {{ quote .imageName }}
          imagePullPolicy: {{ .image.pullPolicy }}
          {{- $command := list "run" }}
          {{- if .cleanNodes }}{{ $command = concat (list "clean" "--wait") (ternary list (list "--nfd-dir" .nfdDir) (not .nfdDir)) }}{{ end }}
          args: [{{ first $command }}{{ range concat (rest $command) (.extraArgs | default list) }}, {{ quote . }}{{ end }}]
          env: {{- include "devplugd.env" . | nindent 12 }}
          securityContext: {{- include "devplugd.securityContext" . | nindent 12 }}
          resources: {{- toYaml .resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          # This passes if the daemon answers. No device, backend or kubelet can make it fail.
          livenessProbe:
            exec: {command: [/usr/bin/devplugd, probe, live]}
            periodSeconds: 15
            timeoutSeconds: 10
          # This passes if the daemon is the leader, or is the standby of a newer daemon.
          readinessProbe:
            exec: {command: [/usr/bin/devplugd, probe, ready]}
            periodSeconds: 15
            timeoutSeconds: 10
          volumeMounts:
            # The config's whole directory is mounted, so that the pod sees changes.
            - {name: config, mountPath: /etc/devplugd, readOnly: true}
            # The probes and commands reach this pod's daemon through a socket in this directory.
            - {name: run, mountPath: /run/devplugd}
            {{- if .libraries }}
            {{- include "devplugd.librariesMount" . | nindent 12 }}
            {{- end }}
            {{- include "devplugd.hostMounts" $paths | trim | nindent 12 }}
            {{- with .extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: config
          configMap: {name: {{ .existingConfigMap | default .name | quote }}}
        - name: run
          emptyDir: {}
        {{- if .libraries }}
        - name: libraries
          emptyDir: {}
        {{- end }}
        {{- include "devplugd.hostVolumes" $paths | trim | nindent 8 }}
        {{- with .extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
