{{/* These templates find nodes that would be in two groups, or in none. */}}

{{/* Returns the pairs of groups whose selectors do not exclude each other. */}}
{{- define "devplugd.groups.pairs" -}}
{{- $pairs := list }}
{{- range $one, $spec := . }}
{{- range $other, $_ := $ }}
{{- if and (lt $one $other) (include "devplugd.placement.mayOverlap" (list $spec .)) }}{{ $pairs = append $pairs (list $one $other) }}{{ end }}
{{- end }}
{{- end }}
{{- toJson $pairs }}
{{- end }}

{{/* Takes the groups and a spec. Prints something unless one group is known to select all of that spec's nodes. */}}
{{- define "devplugd.groups.mayLeaveOut" -}}
{{- $wide := list (include "devplugd.placement.terms" (last .)) (include "devplugd.placement.terms" dict) }}
{{- $isCovered := false }}
{{- range first . }}{{ $isCovered = or $isCovered (has (include "devplugd.placement.terms" .) $wide) }}{{ end }}
{{- if not $isCovered }}yes{{ end }}
{{- end }}

{{/* Returns the warnings that follow from the values alone. */}}
{{- define "devplugd.groups.warnings" -}}
{{- $groups := include "devplugd.groups" . | fromYaml }}
{{- $warnings := list }}
{{- range include "devplugd.groups.pairs" $groups | fromJsonArray }}
{{- $warnings = append $warnings (printf "The selectors of groups %s do not exclude each other. A node that fits both loses the devices of one." (join " and " .)) }}
{{- end }}
{{- if include "devplugd.groups.mayLeaveOut" (list $groups .Values) }}
{{- $warnings = append $warnings "No group selects all nodes. A node that is in no group runs no devplugd, and offers no devices." }}
{{- end }}
{{- toJson $warnings }}
{{- end }}

{{/* Helm cannot catch a refused lookup, but its error quotes the template's name. */}}
{{- define "listing nodes to check the groups; if this account may not, set checkGroups=false" -}}
{{- (lookup "v1" "Node" "" "").items | default list | toJson }}
{{- end }}

{{/*
Compares the groups with the cluster, where Helm can see one. This fails if the release would newly put a node in two
groups, or take the default DaemonSet from a node that no group selects. Otherwise it returns further warnings.
*/}}
{{- define "devplugd.groups.check" -}}
{{- $groups := include "devplugd.groups" . | fromYaml }}
{{- $warnings := list }}
{{- if and .Values.groups (ne (toString .Values.checkGroups) "false") }}
{{- $moved := dict }}
{{- /* An account that grants the right to list nodes must have that right. */}}
{{- $mayList := false }}
{{- range $group, $v := $groups }}
{{- $mayList = or $mayList .hasCluster }}
{{- $live := ((lookup "apps/v1" "DaemonSet" $.Release.Namespace .name).spec).template }}
{{- if not (and $live (eq (include "devplugd.placement.rules" $live.spec) (include "devplugd.placement.rules" $v))) }}
{{- $_ := set $moved $group true }}
{{- end }}
{{- end }}
{{- $pairs := list }}
{{- range include "devplugd.groups.pairs" $groups | fromJsonArray }}
{{- if or (hasKey $moved (first .)) (hasKey $moved (last .)) }}{{ $pairs = append $pairs . }}{{ end }}
{{- end }}
{{- $leaving := dict }}
{{- if and .Release.IsUpgrade (not (hasKey $groups "default")) }}
{{- $live := (lookup "apps/v1" "DaemonSet" .Release.Namespace (include "devplugd.fit" (include "devplugd.fullname" .))).spec }}
{{- if eq (dig "selector" "matchLabels" "app.kubernetes.io/instance" "" ($live | default dict)) .Release.Name }}
{{- if include "devplugd.groups.mayLeaveOut" (list $groups $live.template.spec) }}{{ $leaving = $live.template.spec }}{{ end }}
{{- end }}
{{- end }}
{{- /* Any other account is asked only for an upgrade that moves pods, so that its other installs and upgrades work. */}}
{{- if or $mayList $leaving (and .Release.IsUpgrade $pairs) }}
{{- $nodes := include "listing nodes to check the groups; if this account may not, set checkGroups=false" . | fromJsonArray }}
{{- $members := dict }}
{{- $covered := dict }}
{{- range $group, $v := $groups }}
{{- $own := include "devplugd.placement.nodes" (list $v $nodes) | fromJson }}
{{- $_ := set $members $group $own }}
{{- range keys $own }}{{ $_ := set $covered . true }}{{ end }}
{{- end }}
{{- range $pair := include "devplugd.groups.pairs" $groups | fromJsonArray }}
{{- $both := list }}
{{- range keys (get $members (first .)) }}{{ if hasKey (get $members (last $pair)) . }}{{ $both = append $both . }}{{ end }}{{ end }}
{{- with $both }}
{{- $problem := printf "Groups %s both select %s." (join " and " $pair) (include "devplugd.groups.names" .) }}
{{- if has $pair $pairs }}{{ fail (print $problem " A node in two groups loses the devices of one. Make the selectors exclude each other, or set checkGroups=false to go on.") }}{{ end }}
{{- $warnings = append $warnings $problem }}
{{- end }}
{{- end }}
{{- $leftOut := list }}
{{- range keys (include "devplugd.placement.nodes" (list ($leaving | default .Values) $nodes) | fromJson) }}
{{- if not (hasKey $covered .) }}{{ $leftOut = append $leftOut . }}{{ end }}
{{- end }}
{{- with $leftOut }}
{{- $problem := printf "No group selects %s." (include "devplugd.groups.names" .) }}
{{- if $leaving }}{{ fail (print $problem " The groups replace the default DaemonSet, which runs there now. Add a group named default for the other nodes, or set checkGroups=false to go on.") }}{{ end }}
{{- $warnings = append $warnings $problem }}
{{- end }}
{{- end }}
{{- end }}
{{- toJson $warnings }}
{{- end }}

{{- define "devplugd.groups.names" -}}
{{- if eq (len .) 1 }}the node {{ first . }}
{{- else }}{{ len . }} nodes ({{ slice (sortAlpha .) 0 (min 5 (len .)) | join ", " }}{{ if gt (len .) 5 }}, ...{{ end }})
{{- end }}
{{- end }}
