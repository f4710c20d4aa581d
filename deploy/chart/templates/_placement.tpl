{{/* These templates work out on which nodes a DaemonSet runs. A "spec" is a group's values or a pod's spec. */}}

{{/* Returns a spec's terms, each a list of requirements. A node must meet all requirements of one term. */}}
{{- define "devplugd.placement.terms" -}}
{{- $common := list }}
{{- range $key, $value := merge (dict) (.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") }}
{{- $common = append $common (dict "key" $key "operator" "In" "values" (list $value)) }}
{{- end }}
{{- $terms := list }}
{{- with (((.affinity).nodeAffinity).requiredDuringSchedulingIgnoredDuringExecution).nodeSelectorTerms }}
{{- range . }}
{{- $own := list }}
{{- range concat (.matchExpressions | default list) (.matchFields | default list) }}
{{- $own = append $own (dict "key" .key "operator" .operator "values" (.values | default list | toStrings)) }}
{{- end }}
{{- /* An empty term selects no node. */}}
{{- with $own }}{{ $terms = append $terms (concat $common .) }}{{ end }}
{{- end }}
{{- else }}
{{- $terms = list $common }}
{{- end }}
{{- toJson $terms }}
{{- end }}

{{/* Returns a text that is equal for specs with the same rules, whatever empty fields the API server has dropped. */}}
{{- define "devplugd.placement.rules" -}}
{{- include "devplugd.placement.terms" . }}
{{- range .tolerations }} {{ .key | default "" }}={{ .value | default "" }}:{{ .effect | default "" }}{{ end }}
{{- end }}

{{/* Takes a requirement and a label's value, which is nil if the label is absent. Prints something if they fit. */}}
{{- define "devplugd.placement.meets" -}}
{{- $operator := (first .).operator }}
{{- $values := (first .).values }}
{{- $value := last . }}
{{- if kindIs "invalid" $value }}{{ if has $operator (list "NotIn" "DoesNotExist") }}yes{{ end }}
{{- else if eq $operator "Exists" }}yes
{{- else if has $operator (list "In" "NotIn") }}{{ if eq (has $value $values) (eq $operator "In") }}yes{{ end }}
{{- else if not (regexMatch "^-?[0-9]+$" $value) }}
{{- else if eq $operator "Gt" }}{{ if gt (atoi $value) (atoi (first $values)) }}yes{{ end }}
{{- else if eq $operator "Lt" }}{{ if lt (atoi $value) (atoi (first $values)) }}yes{{ end }}
{{- end }}
{{- end }}

{{/* Takes two specs, and prints something if some set of labels fits both. */}}
{{- define "devplugd.placement.mayOverlap" -}}
{{- $others := include "devplugd.placement.terms" (last .) | fromJsonArray }}
{{- range $term := include "devplugd.placement.terms" (first .) | fromJsonArray }}
{{- range $others }}
{{- $byKey := dict }}
{{- range concat $term . }}{{ $_ := set $byKey .key (append (get $byKey .key | default list) .) }}{{ end }}
{{- $fits := true }}
{{- range $requirements := $byKey }}
{{- /* If any value meets all requirements, then so does none at all, an unnamed one, a named one or a neighbouring number. */}}
{{- $candidates := list nil "?" }}
{{- range $requirements }}
{{- range .values }}{{ $candidates = concat $candidates (list . (add1 (atoi .) | toString) (sub (atoi .) 1 | toString)) }}{{ end }}
{{- end }}
{{- $hasValue := false }}
{{- range $value := $candidates }}
{{- $meetsAll := true }}
{{- range $requirements }}{{ $meetsAll = and $meetsAll (include "devplugd.placement.meets" (list . $value)) }}{{ end }}
{{- if $meetsAll }}{{ $hasValue = true }}{{ break }}{{ end }}
{{- end }}
{{- $fits = and $fits $hasValue }}
{{- end }}
{{- if $fits }}yes{{ end }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes a spec and a list of Nodes, and returns a map whose keys are the names of those that get a pod. */}}
{{- define "devplugd.placement.nodes" -}}
{{- $spec := first . }}
{{- $terms := include "devplugd.placement.terms" $spec | fromJsonArray }}
{{- $names := dict }}
{{- range $node := last . }}
{{- $labels := merge (dict "metadata.name" .metadata.name) (.metadata.labels | default dict) }}
{{- $fits := false }}
{{- range $terms }}
{{- $meetsAll := true }}
{{- range . }}{{ $meetsAll = and $meetsAll (include "devplugd.placement.meets" (list . (index $labels .key))) }}{{ end }}
{{- $fits = or $fits $meetsAll }}
{{- end }}
{{- range $taint := (.spec).taints }}
{{- /* Kubernetes' own taints are passing, and a DaemonSet tolerates most of them by itself. */}}
{{- $isTolerated := or (eq .effect "PreferNoSchedule") (hasPrefix "node.kubernetes.io/" .key) }}
{{- range $spec.tolerations }}
{{- $hasValue := or (eq (toString .operator) "Exists") (eq (.value | default "" | toString) ($taint.value | default "")) }}
{{- $isTolerated = or $isTolerated (and $hasValue (eq (.key | default $taint.key) $taint.key) (eq (.effect | default $taint.effect) $taint.effect)) }}
{{- end }}
{{- $fits = and $fits $isTolerated }}
{{- end }}
{{- if $fits }}{{ $_ := set $names $node.metadata.name true }}{{ end }}
{{- end }}
{{- toJson $names }}
{{- end }}
