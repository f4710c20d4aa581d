{{/* Each devplugd.policy.KIND is the rest of a policy's spec, and begins inside its list of variables. */}}

{{- define "devplugd.policy.slices" -}}
matchConstraints:
  resourceRules:
    - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceslices], operations: [CREATE, UPDATE, DELETE]}
validations:
  # Any driver name is allowed, so that a daemon can clean up after its driver has been renamed.
  - expression: '[object, oldObject].all(slice, slice == null || slice.spec.?nodeName.orValue("") in variables.nodes)'
    message: devplugd may write only the slices of its pod's node
{{- end }}

{{- define "devplugd.policy.claims" -}}
matchConstraints:
  resourceRules:
    - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims/status], operations: [UPDATE]}
validations:
  - expression: >-
      oldObject.status.?allocation.?nodeSelector.?nodeSelectorTerms.orValue([]).exists(term,
      term.?matchFields.orValue([]).exists(field, field.?values.orValue([]).exists(name, name in variables.nodes)))
    message: devplugd may write only the status of claims on its pod's node
  - expression: {{ include "devplugd.cel.same" (list "status" "devices") }} && {{ include "devplugd.cel.same" (list "metadata" "managedFields") }}
    message: devplugd may change only the devices in a claim's status
  - expression: >-
      object.status.?devices.orValue([]).filter(one, one.driver != {{ quote .driver }}) ==
      oldObject.status.?devices.orValue([]).filter(one, one.driver != {{ quote .driver }})
    message: devplugd may change only its own driver's devices in a claim's status
{{- end }}

{{- define "devplugd.policy.nodes" }}
  {{- include "devplugd.cel.labelVariables" . }}
  - name: refusedLabels
    expression: |-
      variables.changedLabels.filter(key, !(
        {{- range .labelPrefixes }}
        key.startsWith({{ quote . }}) ||
        {{- end }}
        !key.matches(r"^nvidia\.com/(gpu\.deploy\.|mig\.config|device-plugin\.config)") && (
          {{- include "devplugd.cel.ownLabel" . | nindent 10 }} ||
          // A label may be removed after its resource or backend has left the config.
          !(key in variables.labels) && (
            {{ include "devplugd.cel.anyPresentLabel" . }} ||
            {{ include "devplugd.cel.amdLabel" . }} ||
            {{- include "devplugd.cel.gpuLabel" . | nindent 12 }}))))
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [nodes, nodes/status], operations: [UPDATE]}
validations:
  - expression: object.metadata.name in variables.nodes
    message: devplugd may write only its pod's node
  - expression: object.?spec == oldObject.?spec
    message: devplugd may not change a node's spec
  - expression: {{ include "devplugd.cel.same" (list "metadata" "labels" "managedFields") }}
    message: devplugd may change only the labels in a node's metadata
  # A write to the status can change labels too.
  - expression: variables.changedLabels == [] || request.?subResource.orValue("") == ""
    message: devplugd may not change labels through a node's status
  - expression: variables.refusedLabels == []
    messageExpression: >-
      "devplugd may not change the label " + variables.refusedLabels[0] +
      "; if it is a vendor's, add its prefix to the chart's value labelPrefixes"
  - expression: {{ include "devplugd.cel.same" (list "status" "conditions") }}
    message: devplugd may change only its condition in a node's status
  - expression: >-
      object.status.?conditions.orValue([]).filter(one, one.type != "DevicesHealthy") ==
      oldObject.status.?conditions.orValue([]).filter(one, one.type != "DevicesHealthy")
    message: devplugd may change no condition but DevicesHealthy
{{- end }}

{{- define "devplugd.policy.nodedevices" }}
  {{- include "devplugd.cel.labelVariables" . }}
matchConstraints:
  resourceRules:
    - {apiGroups: [devplugd.io], apiVersions: ["*"], resources: [nodedevices, nodedevices/status], operations: [CREATE, UPDATE, DELETE]}
validations:
  - expression: '[object, oldObject].all(one, one == null || one.metadata.name in variables.nodes)'
    message: devplugd may write only the NodeDevices of its pod's node
  - expression: 'object == null || object.?spec.orValue({}) == (oldObject == null ? {} : oldObject.?spec.orValue({}))'
    message: devplugd may not write the spec of NodeDevices
  - expression: object == null || variables.changedLabels.all(key, key == "devplugd.io/evicting")
    message: devplugd may change no label of NodeDevices but devplugd.io/evicting
  - expression: request.operation != "UPDATE" || {{ include "devplugd.cel.same" (list "metadata" "labels" "managedFields" "generation") }}
    message: devplugd may change only its label in the metadata of NodeDevices
  - expression: >-
      request.operation != "CREATE" ||
      !has(object.metadata.annotations) && !has(object.metadata.finalizers) && has(object.metadata.ownerReferences) &&
      object.metadata.ownerReferences.all(owner, owner.apiVersion == "v1" && owner.kind == "Node" && owner.name == object.metadata.name)
    message: devplugd may create only NodeDevices that their node owns, with no annotation or finalizer
{{- end }}

{{- define "devplugd.policy.events" -}}
matchConstraints:
  # The role grants nothing on core Events, so those need not pass through this policy.
  matchPolicy: Exact
  resourceRules:
    - {apiGroups: [events.k8s.io], apiVersions: ["*"], resources: [events], operations: [CREATE]}
validations:
  - expression: >-
      object.?reportingController.orValue("") == "devplugd.io/devplugd" &&
      variables.nodes.exists(node, object.?reportingInstance.orValue("") == (size(node) > 128 ? node.substring(0, 128) : node))
    message: devplugd may report Events only as devplugd.io/devplugd on its pod's node
  - expression: >-
      object.regarding.?apiVersion.orValue("v1") == "v1" && (object.regarding.?kind.orValue("") == "Node" ?
      object.regarding.?name.orValue("") in variables.nodes && request.namespace == "default" :
      object.regarding.?kind.orValue("") == "Pod" && object.regarding.?namespace.orValue("") == request.namespace)
    message: devplugd may report Events only about its pod's node, or about a pod
{{- end }}

{{- define "devplugd.policy.evictions" -}}
# An Eviction does not name the pod's node. So the policy takes pods as parameters, and is evaluated for each.
paramKind: {apiVersion: v1, kind: Pod}
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}
validations:
  - expression: params.metadata.name != request.name || params.spec.?nodeName.orValue("") in variables.nodes
    message: devplugd may evict only the pods of its pod's node
{{- end }}

{{- define "devplugd.cel.labelVariables" }}
  - name: labels
    expression: object.metadata.?labels.orValue({})
  - name: oldLabels
    expression: 'oldObject == null ? {} : oldObject.metadata.?labels.orValue({})'
  - name: changedLabels
    expression: >-
      variables.labels.filter(key, !(key in variables.oldLabels) || variables.oldLabels[key] != variables.labels[key]) +
      variables.oldLabels.filter(key, !(key in variables.labels))
{{- end }}

{{/*
Takes a field of the object and some of its keys, and tests that all its other keys are unchanged. That also covers the
keys that a later Kubernetes adds.
*/}}
{{- define "devplugd.cel.same" -}}
{{- $new := printf "dyn(object.%s)" (first .) }}
{{- $old := printf "dyn(oldObject.%s)" (first .) -}}
dyn([{{ $new }}, {{ $old }}]).all(side, side.all(key, key in {{ toJson (rest .) }} || {{ $new }}[?key] == {{ $old }}[?key]))
{{- end }}

{{/* Tests whether `key` is a label that the group's config can give. */}}
{{- define "devplugd.cel.ownLabel" -}}
{{- $names := .resourceNames }}
{{- $tests := list }}
{{- if hasKey .builtins "nvidia" }}
{{- $names = concat $names (list "nvidia.com/gpu" "nvidia.com/mig-{profile}") }}
{{- $tests = append $tests (include "devplugd.cel.gpuLabel" .) }}
{{- end }}
{{- if hasKey .builtins "amd" }}
{{- $names = append $names "amd.com/gpu" }}
{{- $tests = append $tests (include "devplugd.cel.amdLabel" .) }}
{{- end }}
{{- /* A library has default resources of its own, and an existing ConfigMap changes without the chart. */}}
{{- if or .libraryFiles .existingConfigMap }}{{ $tests = append $tests (include "devplugd.cel.anyPresentLabel" .) }}{{ end }}
{{- range uniq $names }}
{{- $patterns := list }}
{{- range regexSplit "{[^}]*}" . -1 }}{{ $patterns = append $patterns (regexQuoteMeta .) }}{{ end }}
{{- $pattern := join ".*" $patterns }}
{{- /* A name of more than 55 characters keeps only its start, and gains a digest. */}}
{{- if or (contains "{" .) (gt (len (base .)) 55) }}
{{- $start := regexFind "^[^{]*" (base .) | trunc 40 }}
{{- $pattern = printf "(%s|%s.{%d,})" $pattern (regexQuoteMeta (print (dir .) "/" $start)) (sub 50 (len $start)) }}
{{- end }}
{{- $tests = append $tests (printf "key.matches(%q)" (print "^" $pattern "\\.present$")) }}
{{- end }}
{{- join " ||\n" $tests | default "false" }}
{{- end }}

{{- define "devplugd.cel.anyPresentLabel" -}}
key.matches(r"/.+\.present$") && !key.matches(r"(^|\.)(kubernetes|k8s)\.io/")
{{- end }}

{{/* Tests whether `key` is one of the labels of AMD's labeller. */}}
{{- define "devplugd.cel.amdLabel" -}}
key.matches(r"^(beta\.)?amd\.com/gpu\.((device-id|product-name|family|vram|simd-count|cu-count)(\..+)?|driver(-src)?-version|compute-memory-partition|(compute|memory)-partitioning-supported)$")
{{- end }}

{{/* Tests whether `key` is one of GPU Feature Discovery's labels. */}}
{{- define "devplugd.cel.gpuLabel" -}}
key.matches(r"^nvidia\.com/gpu\.(product|count|memory|replicas|sharing-strategy|family|machine|mode|clique|multiprocessors)$") ||
key.matches(r"^nvidia\.com/(mig\.(capable|strategy)|mps\.capable|gfd\.timestamp)$") ||
key.matches(r"^nvidia\.com/(gpu\.(compute|slices|engines)|mig-.+|cuda\.(driver|runtime)(-version)?|vgpu)\.")
{{- end }}
