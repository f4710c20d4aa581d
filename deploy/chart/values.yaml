# This is devplugd's config. To use a file, pass `--set-file config=FILE`. A change applies without a
# restart. The chart derives the pod's mounts and privileges from the backends that the config turns on.
# The default offers no devices, but it lets `devplugd devices` show what a node has.
config: |
  [backend.sriov]
  [backend.udev]

# This maps the names of further config files, which end in .toml, to their texts. The daemon merges them
# in the order of their names. `config` joins them as config.toml, unless it is left at its default.
configFiles: {}

# This names a ConfigMap in the Helm release's namespace, whose *.toml keys replace the two values above.
existingConfigMap: ""
# The chart derives mounts and rights from this TOML in place of the existing ConfigMap. If this is empty,
# it reads the ConfigMap, which `helm template` and Argo CD cannot do. For example:
#   [cluster]
#   [backend.nvidia]
configOutline: ""

# If this is true, then before an upgrade changes anything, a Job runs `devplugd check` on the new config.
checkConfig: true

image:
  repository: devplugd
  # The tag defaults to the chart's version.
  tag: ""
  # A digest, as in sha256:..., pins the image whatever its tag is.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# These are vendors' images, each built on devplugd's image. The libraries that each one has in
# /opt/devplugd are copied to the same directory in the pod.
libraries: []

# If this is true, the chart makes a DeviceClass for each resource that has `via = "dra"`. For example,
# example.com/dpdk gets the class dpdk.example.com.
deviceClasses: true
# Other names for those classes, by the resource's name in the config. NVIDIA's DRA driver, for one, also makes
# gpu.nvidia.com and mig.nvidia.com. An example is `{nvidia.com/gpu: gpu.example.com}`.
deviceClassNames: {}

# If this is true, admission policies let each pod write only devplugd's fields, and only for its own node.
# They need Kubernetes 1.30.
admissionPolicy: true
# The policies also allow node labels that start with one of these, such as a vendor's `acme.example/`.
labelPrefixes: []

# If this is true, pods with devices survive a reboot. Each node gets a copy of the image, and a systemd unit
# that runs it from before the kubelet starts until devplugd's pod has. It writes to /etc/systemd/system.
bootService: false

# Up to Kubernetes 1.36, an update has no gap only because the daemon makes one registration fail on purpose.
# If this is false, it never does that.
bridge: true

# If this is true, the pods stop serving and clean their nodes. Set it before you uninstall.
cleanNodes: false

nodeSelector: {}
affinity: {}
# The pods tolerate every taint, because the pods on a tainted node need their devices too.
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
runtimeClassName: ""
# Every object gets these labels, and so does every pod.
commonLabels: {}
podLabels: {}
podAnnotations: {}

# There is no CPU limit, because the kubelet cannot admit any pod while it waits for a throttled plugin.
resources:
  requests: {cpu: 20m, memory: 64Mi}
  limits: {memory: 512Mi}

# During an update, this many nodes run an old pod and a new one at the same time.
maxSurge: 25%

# These are the paths on the host of the kubelet's plugin directory, the kubelet's root directory, the
# container runtime's CDI specs, and devplugd's saved state.
pluginDir: /var/lib/kubelet/device-plugins
kubeletRoot: /var/lib/kubelet
cdiDir: /var/run/cdi
stateDir: /var/lib/devplugd

# These further directories of the host are mounted in the pod, for example for `wait_for` or for a
# vendor's backend. Each has a `path`. It may also have a `mountPath`, which defaults to the same path,
# and `readOnly`, which defaults to true.
hostPaths: []
# These volumes and mounts are added to the daemon's pod as they are.
extraVolumes: []
extraVolumeMounts: []
# These flags are added to the daemon's command. The probes and `kubectl exec` do not see them, so set
# paths through `env`.
extraArgs: []
# This maps the names of environment variables, such as DEVPLUGD_LOG_FORMAT, to their values.
env: {}
# These settings override those in the container's security context. For example, a backend that opens
# device files needs `privileged: true`.
securityContext: {}
# On OpenShift, this names the security context constraint that the pods may use.
scc: ""

# Each group of nodes gets its own DaemonSet. A group can override any value above, and none below.
# A node must be in at most one group. If you define no group, there is one named `default`. For example:
#   gpu:
#     nodeSelector: {example.com/role: gpu}
#     config: |
#       [backend.nvidia]
groups: {}
# If this is true, Helm refuses a change that it sees would put a node in two groups, or would take the
# default DaemonSet from a node that no group selects. For that, it may have to list the nodes.
checkGroups: true

# The instance's name keeps the sockets and files of this installation apart from those of others on the
# same node. It defaults to <release>-<namespace>. Changing it is like installing another Helm release.
instance: ""

# This replaces `devplugd` in the objects' names, and in the label app.kubernetes.io/name.
nameOverride: ""
# This replaces <release>-devplugd in the objects' names.
fullnameOverride: ""

# If this is true, the chart adds a ResourceQuota that admits the pods' priority classes, as GKE requires.
priorityQuota: false

# These two objects are for the Prometheus operator, which often selects them by a label. The
# ServiceMonitor needs a config with a [metrics] table.
serviceMonitor:
  enabled: false
  labels: {}
  # The interval defaults to Prometheus's own.
  interval: ""
prometheusRule:
  enabled: false
  labels: {}
# This ConfigMap is for Grafana's sidecar. It has the label grafana_dashboard: "1", and the labels here.
dashboard:
  enabled: false
  labels: {}
  annotations: {}
  # The namespace defaults to the Helm release's.
  namespace: ""
