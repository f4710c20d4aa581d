{{/* Reads the config of the group whose values are `v`, and adds to `v` what follows from it. */}}
{{- define "devplugd.config.read" -}}
{{- $v := .v }}
{{- $group := .group }}
{{- /* A group's own config overrides a ConfigMap that the Helm release names. */}}
{{- if and (or .own.config .own.configFiles) (not .own.existingConfigMap) }}{{ $_ := unset $v "existingConfigMap" }}{{ end }}
{{- include "devplugd.config.files" . }}
{{- $toml := dict }}
{{- $resources := list }}
{{- $_ := set $v "awaited" list }}
{{- range $file, $text := $v.files }}
{{- $place := ternary (printf "the config of group %s" $group) (printf "%s of group %s" $file $group) (not $v.isConfigDirectory) }}
{{- $one := fromToml $text }}
{{- if hasKey $one "Error" }}{{ fail (printf "%s is not TOML: %s" $place $one.Error) }}{{ end }}
{{- range ternary $one.resource (list $one.resource) (kindIs "slice" $one.resource) }}
{{- if kindIs "map" . }}{{ $resources = append $resources . }}{{ end }}
{{- end }}
{{- range $name, $table := ternary $one.backend dict (kindIs "map" $one.backend) }}
{{- if not (kindIs "map" $table) }}{{ fail (printf "in %s, backend.%s must be a table" $place $name) }}{{ end }}
{{- with $table.wait_for }}{{ $_ := set $v "awaited" (concat $v.awaited (ternary . (list .) (kindIs "slice" .))) }}{{ end }}
{{- end }}
{{- $toml = mergeOverwrite $toml (omit $one "resource") }}
{{- end }}
{{- if not (and $toml.backend (kindIs "map" $toml.backend)) }}{{ fail (printf "the config of group %s turns on no backend; pass a file with --set-file" $group) }}{{ end }}
{{- $config := dict "v" $v "group" $group "toml" $toml "entries" $resources }}
{{- include "devplugd.config.backends" $config }}
{{- include "devplugd.config.api" $config }}
{{- if kindIs "map" $toml.metrics }}{{ $_ := set $v "metricsPort" (toString $toml.metrics.listen | trim | regexFind "[0-9]+$" | atoi) }}{{ end }}
{{- end }}

{{/* Sets `files` to the texts that the chart reads, by their names. */}}
{{- define "devplugd.config.files" -}}
{{- $v := .v }}
{{- $files := dict }}
{{- if and $v.existingConfigMap $v.configOutline }}
{{- $_ := set $files "configOutline" $v.configOutline }}
{{- else if $v.existingConfigMap }}
{{- range $name, $text := (lookup "v1" "ConfigMap" .namespace $v.existingConfigMap).data }}
{{- if regexMatch "(?i)^[^.].*[.]toml$" $name }}{{ $_ := set $files $name $text }}{{ end }}
{{- end }}
{{- if not $files }}
{{- fail (printf "the chart cannot tell which mounts and rights group %s needs, because it finds no *.toml key in the ConfigMap %s/%s; create that first, or set configOutline, which `helm template` and Argo CD always need" .group .namespace $v.existingConfigMap) }}
{{- end }}
{{- else }}
{{- range $name, $text := $v.configFiles }}{{ if $text }}{{ $_ := set $files $name $text }}{{ end }}{{ end }}
{{- $_ := set $v "isConfigDirectory" (not (empty $files)) }}
{{- /* The default config only stands in for a missing one. */}}
{{- if or (not $files) (not (has ($v.config | default "") (list "" "[backend.sriov]\n[backend.udev]\n"))) }}
{{- if hasKey $files "config.toml" }}{{ fail (printf "group %s has both config and a config.toml in configFiles; rename that file" .group) }}{{ end }}
{{- $_ := set $files "config.toml" ($v.config | default "") }}
{{- end }}
{{- end }}
{{- if $v.existingConfigMap }}{{ $_ := set $v "isConfigDirectory" true }}{{ end }}
{{- $_ := set $v "files" $files }}
{{- end }}

{{/* Notes what the backends need. A node_selector changes nothing, because any node may come to match it. */}}
{{- define "devplugd.config.backends" -}}
{{- $v := .v }}
{{- range .entries }}{{ if .nodes }}{{ $_ := set $v "namesDeviceFiles" true }}{{ end }}{{ end }}
{{- $_ := set $v "builtins" dict }}
{{- $_ := set $v "libraryFiles" list }}
{{- range $name, $table := .toml.backend }}
{{- if $table.library }}{{ $_ := set $v "libraryFiles" (append $v.libraryFiles (toString $table.library)) }}{{ else }}{{ $_ := set $v.builtins $name $table }}{{ end }}
{{- end }}
{{- if hasKey $v.builtins "nvidia" }}
{{- $_ := set $v "driverRoot" ($v.builtins.nvidia.driver_root | default "/host" | clean) }}
{{- range .entries }}
{{- if and (eq (toString .backend) "nvidia") (kindIs "map" .options) }}
{{- if eq (toString .options.mps | trim | lower) "true" }}{{ $_ := set $v "mpsRoot" ($v.builtins.nvidia.mps_root | default "/run/nvidia/mps" | clean) }}{{ end }}
{{- end }}
{{- end }}
{{- $_ := set $v "hasSeparateHostRoot" (ne $v.driverRoot "/") }}
{{- range concat ($v.hostPaths | default list) ($v.extraVolumeMounts | default list) (list (dict "path" $v.driverRoot)) }}
{{- if hasPrefix "/host/" (print (.mountPath | default .path) "/") }}{{ $_ := set $v "hasSeparateHostRoot" false }}{{ end }}
{{- end }}
{{- end }}
{{- end }}

{{/* Notes what [dra] and [cluster] need from the API server. `writes` has a key for each thing that the pod may write. */}}
{{- define "devplugd.config.api" -}}
{{- $v := .v }}
{{- $writes := dict }}
{{- if kindIs "map" .toml.dra }}
{{- $_ := set $v "usesApi" true }}
{{- $_ := set $v "driver" (required (printf "in the config of group %s, [dra] has no driver" .group) .toml.dra.driver) }}
{{- $_ := set $v "resourcesByDra" list }}
{{- range .entries }}{{ if eq (toString .via) "dra" }}{{ $_ := set $v "resourcesByDra" (append $v.resourcesByDra (pick . "name" "backend" "extended_resource")) }}{{ end }}{{ end }}
{{- $_ := set $writes "slices" true }}
{{- $_ := set $writes "claims" true }}
{{- end }}
{{- if kindIs "map" .toml.cluster }}
{{- $cluster := .toml.cluster }}
{{- $_ := set $v "usesApi" true }}
{{- $_ := set $v "hasCluster" true }}
{{- range list "labels" "events" "condition" "node_devices" }}
{{- if ne (get $cluster . | toString | trim | lower) "false" }}{{ $_ := set $writes . true }}{{ end }}
{{- end }}
{{- with $cluster.nfd_dir }}
{{- if not (isAbs (toString .)) }}{{ fail (printf "in the config of group %s, cluster.nfd_dir must be an absolute path" $.group) }}{{ end }}
{{- $_ := set $v "nfdDir" (clean .) }}
{{- $_ := unset $writes "labels" }}
{{- end }}
{{- $_ := set $v "resourceNames" list }}
{{- range .entries }}
{{- if hasKey . "evict_after" }}{{ $_ := set $writes "evictions" true }}{{ end }}
{{- $_ := set $v "resourceNames" (append $v.resourceNames (toString .name)) }}
{{- end }}
{{- /* Cleaning also removes what was written before a switch was turned off. */}}
{{- if $v.cleanNodes }}{{ $writes = merge (pick $writes "slices" "claims") (dict "labels" true "condition" true "node_devices" true) }}{{ end }}
{{- end }}
{{- $_ := set $v "writes" $writes }}
{{- end }}
