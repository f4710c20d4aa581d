{{/* Turns text into a DNS label. Text that has to change gains its digest, so that different names stay different. */}}
{{- define "devplugd.fit" -}}
{{- if regexMatch "^[a-z0-9-]{1,63}$" . }}{{ . }}
{{- else }}{{ replace "." "-" . | trunc 54 }}-{{ sha256sum . | trunc 8 }}
{{- end }}
{{- end }}

{{/* Returns the value of the label app.kubernetes.io/name. */}}
{{- define "devplugd.name" -}}
{{- .Values.nameOverride | default "devplugd" }}
{{- end }}

{{/* Returns the text that the name of each object starts with. */}}
{{- define "devplugd.fullname" -}}
{{- $name := include "devplugd.name" . }}
{{- .Values.fullnameOverride | default (ternary .Release.Name (print .Release.Name "-" $name) (contains $name .Release.Name)) }}
{{- end }}

{{/* Returns the labels of an object that belongs to no single group. */}}
{{- define "devplugd.labels" -}}
{{- $own := dict "app.kubernetes.io/name" (include "devplugd.name" .) "app.kubernetes.io/instance" .Release.Name }}
{{- toYaml (merge $own (.Values.commonLabels | default dict)) }}
{{- end }}

{{/*
Returns each group's values merged over the Helm release's, with the settings that follow from them. With
--reuse-values, a value is unset in a release that is older than that value, so unset must mean the default.
*/}}
{{- define "devplugd.groups" -}}
{{- $all := dict }}
{{- $release := include "devplugd.fullname" . }}
{{- range $group, $own := .Values.groups | default (dict "default" dict) }}
{{- $own = $own | default dict }}
{{- $v := mergeOverwrite (deepCopy (omit $.Values "groups")) $own }}
{{- if $.Values.groups }}{{ $_ := set $v "group" $group }}{{ end }}
{{- $_ := set $v "name" (include "devplugd.fit" (ternary $release (print $release "-" $group) (eq $group "default"))) }}
{{- $_ := set $v "instance" ($.Values.instance | default (include "devplugd.fit" (print $.Release.Name "-" $.Release.Namespace))) }}
{{- $_ := set $v "namespace" $.Release.Namespace }}
{{- $_ := set $v "appName" (include "devplugd.name" $) }}
{{- $_ := set $v "selector" (dict "app.kubernetes.io/name" $v.appName "app.kubernetes.io/instance" $.Release.Name "app.kubernetes.io/component" $group) }}
{{- $_ := set $v "labels" (merge (dict) $v.selector ($v.commonLabels | default dict)) }}
{{- $_ := set $v "imageName" (print $v.image.repository ":" ($v.image.tag | default $.Chart.AppVersion)) }}
{{- /* The Helm release's digest would silently overrule a group's own image. */}}
{{- $digest := ternary ($own.image).digest $v.image.digest (not (empty (or ($own.image).repository ($own.image).tag))) }}
{{- with $digest }}{{ $_ := set $v "imageName" (print $v.imageName "@" .) }}{{ end }}
{{- include "devplugd.config.read" (dict "v" $v "own" $own "group" $group "namespace" $.Release.Namespace) }}
{{- $_ := set $all $group $v }}
{{- end }}
{{- toYaml $all }}
{{- end }}

{{/* Returns the host paths that the pod needs, each with its reason. */}}
{{- define "devplugd.hostPaths" -}}
- why: The daemon registers here, and keeps its election files and its symbolic links to device files here.
  name: device-plugins
  path: {{ quote .pluginDir }}
  readOnly: false
- why: The kubelet's socket here shows which pod holds which device.
  name: pod-resources
  path: {{ print .kubeletRoot "/pod-resources" | clean | quote }}
  mountPath: /var/lib/kubelet/pod-resources
- why: Faults, stable IDs and retired entries are saved here, so that they survive restarts.
  name: state
  path: {{ print .stateDir "/" .instance | clean | quote }}
  mountPath: /var/lib/devplugd/{{ .instance }}
  readOnly: false
- why: The daemon writes the specs of resources that use CDI here.
  name: cdi
  path: {{ quote .cdiDir }}
  mountPath: /var/run/cdi
  readOnly: false
{{- if .driver }}
- why: The kubelet finds the DRA driver's socket here.
  name: plugins-registry
  path: {{ print .kubeletRoot "/plugins_registry" | clean | quote }}
  mountPath: /var/lib/kubelet/plugins_registry
  readOnly: false
{{- else if hasKey .builtins "sriov" }}
- why: The socket of the SR-IOV network device plugin here shows when that plugin comes or goes.
  name: plugins-registry
  path: {{ print .kubeletRoot "/plugins_registry" | clean | quote }}
  mountPath: /var/lib/kubelet/plugins_registry
{{- end }}
{{- if .bootService }}
- why: The daemon installs the boot service's units here.
  name: systemd
  path: /etc/systemd/system
  readOnly: false
{{- end }}
{{- with .nfdDir }}
- why: Node Feature Discovery reads the node's labels here.
  name: nfd
  path: {{ quote . }}
  readOnly: false
{{- end }}
{{- if hasKey .builtins "sriov" }}
- why: Multus reads each VF's address here.
  name: devinfo
  path: /var/run/k8s.cni.cncf.io/devinfo/dp
  readOnly: false
{{- end }}
{{- if hasKey .builtins "udev" }}
- why: udev's database has each device's symbolic links, tags and properties.
  name: udev
  path: /run/udev
{{- end }}
{{- if or (hasKey .builtins "udev") .libraryFiles }}
- why: The kubelet's links here tell which containers started before a replug. The logs are elsewhere.
  name: container-starts
  path: /var/log/containers
{{- end }}
{{- if and .driverRoot (ne .driverRoot "/") }}
- why: NVML and the driver's other files are here. They may be mounted after the pod has started.
  name: driver
  path: {{ coalesce .builtins.nvidia.host_driver_root .builtins.nvidia.driver_root "/" | quote }}
  mountPath: {{ quote .driverRoot }}
  follows: true
{{- end }}
{{- if .hasSeparateHostRoot }}
- why: The CDI hooks of NVIDIA's container toolkit are here, outside the driver's root.
  name: root
  path: /
  mountPath: /host
  follows: true
{{- end }}
{{- with .mpsRoot }}
- why: The daemon requests GPUs from the MPS supervisor here, and reads its status.
  name: mps
  path: {{ quote . }}
  readOnly: false
{{- end }}
{{- if or (hasKey .builtins "udev") .driverRoot .libraryFiles .namesDeviceFiles }}
- why: The daemon sees here which device files exist. Only a privileged container can open them.
  name: dev
  path: /dev
  mountPath: /host-dev
{{- end }}
{{- range $index, $_ := .hostPaths }}
- {{ merge (dict "why" "This mount was added in the values." "name" (print "host-" $index) "follows" true) . | toJson }}
{{- end }}
{{- end }}

{{/* Returns the volume mounts for a list of host paths. */}}
{{- define "devplugd.hostMounts" -}}
{{- range . }}
# {{ .why }}
- name: {{ .name }}
  mountPath: {{ .mountPath | default .path | quote }}
  {{- if ne (toString .readOnly) "false" }}
  readOnly: true
  {{- end }}
  {{- if .follows }}
  mountPropagation: HostToContainer
  {{- end }}
{{- end }}
{{- end }}

{{- define "devplugd.hostVolumes" -}}
{{- range . }}
- name: {{ .name }}
  hostPath: {path: {{ quote .path }}, type: DirectoryOrCreate}
{{- end }}
{{- end }}

{{/* These init containers fill the volume `libraries`. That volume hides the image's own libraries, so those are copied too. */}}
{{- define "devplugd.initContainers" -}}
{{- range $index, $from := prepend .libraries .imageName }}
- name: libraries-{{ $index }}
  image: {{ quote $from }}
  imagePullPolicy: {{ $.image.pullPolicy }}
  command: [/usr/bin/devplugd, copy-libraries, /volume/libraries]
  securityContext: {{- include "devplugd.confined" . | nindent 4 }}
  resources: {{- toYaml $.resources | nindent 4 }}
  volumeMounts:
    - {name: libraries, mountPath: /volume}
{{- end }}
{{- end }}

{{- define "devplugd.librariesMount" -}}
# Vendors' libraries are in a subdirectory, because anyone may write to the volume's root.
- {name: libraries, mountPath: /opt/devplugd, subPath: libraries, readOnly: true}
{{- end }}

{{/* The daemon runs as root, because root owns the kubelet's directories. It needs no capability. */}}
{{- define "devplugd.confined" -}}
runAsUser: 0
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/*
NVML opens the GPUs' device files, which only NVIDIA's runtime can allow without privilege. The kernel describes an
AMD GPU only to a container that may open it.
*/}}
{{- define "devplugd.securityContext" -}}
{{- $context := include "devplugd.confined" . | fromYaml }}
{{- if or (hasKey .builtins "amd") (and .driverRoot (ne .driverRoot "/")) }}{{ $_ := set $context "privileged" true }}{{ end }}
{{- $context = mergeOverwrite $context .securityContext }}
{{- if $context.privileged }}{{ $context = omit $context "allowPrivilegeEscalation" "capabilities" "seccompProfile" }}{{ end }}
{{- toYaml $context }}
{{- end }}

{{- define "devplugd.env" -}}
{{- $env := dict "DEVPLUGD_INSTANCE" .instance "DEVPLUGD_PLUGIN_DIR" .pluginDir "DEVPLUGD_DEV_ROOT" "/host-dev" }}
{{- if or (eq (toString .driverRoot) "/host") .hasSeparateHostRoot }}{{ $_ := set $env "DEVPLUGD_HOST_ROOT" "/host" }}{{ end }}
{{- if .isConfigDirectory }}{{ $_ := set $env "DEVPLUGD_CONFIG" "/etc/devplugd" }}{{ end }}
{{- with .group }}{{ $_ := set $env "DEVPLUGD_GROUP" . }}{{ end }}
{{- if eq (toString .bridge) "false" }}{{ $_ := set $env "DEVPLUGD_BRIDGE" "false" }}{{ end }}
{{- if .bootService }}
{{- /* The kubelet would take $(NAME) in a path for a variable. */}}
{{- $pod := include "devplugd.bootService" . | replace "$" "$$" }}
{{- $env = merge $env (dict "DEVPLUGD_AWAIT_DEVICES" "true" "DEVPLUGD_BOOT_SERVICE" $pod) }}
{{- end }}
{{- if eq (toString .driverRoot) "/" }}
{{- $env = merge $env (dict "NVIDIA_VISIBLE_DEVICES" "all" "NVIDIA_DRIVER_CAPABILITIES" (ternary "utility" "compute,utility" (not .mpsRoot))) }}
{{- end -}}
- name: DEVPLUGD_POD_UID
  valueFrom: {fieldRef: {fieldPath: metadata.uid}}
{{- if .usesApi }}
- name: NODE_NAME
  valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
{{- end }}
{{- range $name, $value := mergeOverwrite $env .env }}
- {name: {{ quote $name }}, value: {{ toString $value | quote }}}
{{- end }}
{{- end }}

{{/* Returns the part of a RoleBinding that lets the account `account` use OpenShift's SCC `scc`. */}}
{{- define "devplugd.sccBinding" -}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:openshift:scc:{{ .scc }}"}
subjects:
  - {kind: ServiceAccount, name: {{ quote .account }}, namespace: {{ quote .namespace }}}
{{- end }}
