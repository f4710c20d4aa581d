{{- /* Groups that offer the same resource share its DeviceClass. */}}
{{- $tests := dict }}
{{- $owners := dict }}
{{- $extended := dict }}
{{- $drivers := list }}
{{- $unused := dict }}
{{- range include "devplugd.groups" . | fromYaml }}{{ $unused = merge $unused (.deviceClassNames | default dict) }}{{ end }}
{{- range $v := include "devplugd.groups" . | fromYaml }}
{{- range ternary .resourcesByDra list (and .deviceClasses (hasKey . "driver")) }}
{{- $resource := toString .name }}
{{- $parts := splitList "/" $resource }}
{{- $label := regexReplaceAll "[^a-z0-9]+" (regexReplaceAll "{[^}]*}" (last $parts) "" | lower) "-" | trimAll "-" }}
{{- $class := get ($v.deviceClassNames | default dict) $resource | default (print ($label | default "any") "." (first $parts)) }}
{{- $_ := unset $unused $resource }}
{{- $drivers = append $drivers $v.driver }}
{{- $isExtended := false }}
{{- range $v.resourcesByDra }}{{ $isExtended = or $isExtended (and (eq (toString .name) $resource) (eq (toString .extended_resource | trim | lower) "true")) }}{{ end }}
{{- if and (hasKey $extended $class) (ne (get $extended $class) $isExtended) (eq (get $owners $class) $resource) }}
{{- fail (printf "groups share the DeviceClass %s, so all or none of them must set extended_resource for %s" $class $resource) }}
{{- end }}
{{- $_ := set $extended $class $isExtended }}
{{- if ne (get $owners $class | default $resource) $resource }}
{{- fail (printf "%s and %s would both get the DeviceClass %s; give one another name in deviceClassNames" (get $owners $class) $resource $class) }}
{{- end }}
{{- $_ := set $owners $class $resource }}
{{- $own := printf "device.attributes[%q]" $v.driver }}
{{- $test := printf "%s.resource == %q" $own $resource }}
{{- if contains "{" $resource }}
{{- $pattern := regexReplaceAll "{[^}]*}" (replace "." "[.]" $resource) ".+" }}
{{- /* A name of over 64 characters is cut, and its last part is then an attribute of its own. */}}
{{- $long := printf "has(%s.resource_name) && %s.resource.startsWith(%q) && %s.resource_name.matches(\"^%s$\")" $own $own (print (first $parts) "/" | trunc 50) $own (splitList "/" $pattern | last) }}
{{- $test = printf "%s.backend == %q && (%s.resource.matches(\"^%s$\") || %s)" $own .backend $own $pattern $long }}
{{- end }}
{{- $_ := set $tests $class (append (get $tests $class | default list) (printf "device.driver == %q && %s" $v.driver $test) | uniq) }}
{{- end }}
{{- end }}
{{- if and $tests $unused }}
{{- fail (printf "deviceClassNames has %s, which is not the name of an entry with via = \"dra\"" (keys $unused | sortAlpha | join ", ")) }}
{{- end }}
{{- range $class, $any := $tests }}
{{- $resource := get $owners $class }}
{{- /* Helm would refuse another's class too, but without saying what to do about it. */}}
{{- with lookup "resource.k8s.io/v1" "DeviceClass" "" $class }}
{{- $notes := .metadata.annotations | default dict }}
{{- $owner := print (get $notes "meta.helm.sh/release-namespace") "/" (get $notes "meta.helm.sh/release-name") }}
{{- $isOurs := eq $owner (print $.Release.Namespace "/" $.Release.Name) }}
{{- $selectors := toJson .spec.selectors }}
{{- range $drivers }}{{ $isOurs = or $isOurs (and (eq $owner "/") (contains . $selectors)) }}{{ end }}
{{- if not $isOurs }}
{{- $whose := ternary "another program" (print "the Helm release " $owner) (eq $owner "/") }}
{{- fail (printf "the DeviceClass %s belongs to %s; give the class of %s another name, as with --set-json 'deviceClassNames={%q: \"devplugd-%s\"}'" $class $whose $resource $resource $class) }}
{{- end }}
{{- end }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ quote $class }}
  labels: {{- include "devplugd.labels" $ | nindent 4 }}
spec:
  {{- if get $extended $class }}
  extendedResourceName: {{ quote $resource }}
  {{- end }}
  selectors:
    - cel:
        expression: |-
          {{- join " ||\n" $any | nindent 10 }}
{{- end }}
