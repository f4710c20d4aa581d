{{- /* Groups that offer the same resource share its DeviceClass. */}}
{{- $tests := dict }}
{{- $owners := dict }}
{{- range $v := include "devplugd.groups" . | fromYaml }}
{{- range ternary .resourcesByDra list (and .deviceClasses (hasKey . "driver")) }}
{{- $resource := toString .name }}
{{- $parts := splitList "/" $resource }}
{{- $label := regexReplaceAll "[^a-z0-9]+" (regexReplaceAll "{[^}]*}" (last $parts) "" | lower) "-" | trimAll "-" }}
{{- $class := print ($label | default "any") "." (first $parts) }}
{{- if ne (get $owners $class | default $resource) $resource }}
{{- fail (printf "%s and %s would both get the DeviceClass %s; rename one, or set deviceClasses to false" (get $owners $class) $resource $class) }}
{{- end }}
{{- $_ := set $owners $class $resource }}
{{- $own := printf "device.attributes[%q]" $v.driver }}
{{- $test := printf "%s.resource == %q" $own $resource }}
{{- if contains "{" $resource }}
{{- $pattern := regexReplaceAll "{[^}]*}" (replace "." "[.]" $resource) ".+" }}
{{- $test = printf "%s.backend == %q && %s.resource.matches(\"^%s$\")" $own .backend $own $pattern }}
{{- end }}
{{- $_ := set $tests $class (append (get $tests $class | default list) (printf "device.driver == %q && %s" $v.driver $test) | uniq) }}
{{- end }}
{{- end }}
{{- range $class, $any := $tests }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ quote $class }}
  labels: {{- include "devplugd.labels" $ | nindent 4 }}
spec:
  selectors:
    - cel:
        expression: |-
          {{- join " ||\n" $any | nindent 10 }}
{{- end }}
