{{/*
Returns what the daemon must know of its pod in order to install the boot service, as JSON. Of the extra
volumes, only directories of the host can be mounted in that service too.
*/}}
{{- define "devplugd.bootService" -}}
{{- $mounts := list }}
{{- range include "devplugd.hostPaths" . | fromYamlArray }}
{{- $mounts = append $mounts (dict "path" .path "mountPath" (.mountPath | default .path) "readOnly" (ne (toString .readOnly) "false")) }}
{{- end }}
{{- range $mount := .extraVolumeMounts }}
{{- range $.extraVolumes }}
{{- if and .hostPath (eq .name $mount.name) }}
{{- $path := print .hostPath.path "/" ($mount.subPath | default "") | clean }}
{{- $mounts = append $mounts (dict "path" $path "mountPath" $mount.mountPath "readOnly" (not (not $mount.readOnly))) }}
{{- end }}
{{- end }}
{{- end }}
{{- range $mounts }}
{{- if regexMatch "[:\\\\[:cntrl:]]" (print .path .mountPath) }}{{ fail (printf "bootService cannot mount %q at %q, because systemd takes no colon or backslash there" .path .mountPath) }}{{ end }}
{{- end }}
{{- $pod := dict "namespace" .namespace "daemonSet" .name "mounts" $mounts }}
{{- $context := include "devplugd.securityContext" . | fromYaml }}
{{- if not $context.privileged }}{{ $_ := set $pod "capabilities" (($context.capabilities).add | default list) }}{{ end }}
{{- toJson $pod }}
{{- end }}
