# This is devplugd's config. To use a file, pass `--set-file config=FILE`. A change applies without a
# restart. The chart derives the pod's mounts and privileges from the backends that the config turns on.
# The default offers no devices, but it lets `devplugd devices` show what a node has.
config: |
  [backend.sriov]
  [backend.udev]

# If this is true, then before an upgrade changes anything, a Job runs `devplugd check` on the new config.
checkConfig: true

image:
  repository: devplugd
  # The tag defaults to the chart's version.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# These are vendors' images, each built on devplugd's image. The libraries that each one has in
# /opt/devplugd are copied to the same directory in the pod.
libraries: []

# Each group of nodes gets its own DaemonSet. A group can override any other value except `instance`.
# A node must be in at most one group. If you define no group, there is one named `default`. For example:
#   gpu:
#     nodeSelector: {example.com/role: gpu}
#     config: |
#       [backend.nvidia]
groups: {}

# If this is true, the chart makes a DeviceClass for each resource that has `via = "dra"`. For example,
# example.com/dpdk gets the class dpdk.example.com.
deviceClasses: true

# The instance's name keeps the sockets and files of this installation apart from those of others on the
# same node. It defaults to <release>-<namespace>. Changing it is like installing another Helm release.
instance: ""

nodeSelector: {}
affinity: {}
# The pods tolerate every taint, because the pods on a tainted node need their devices too.
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
runtimeClassName: ""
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
# This maps the names of environment variables, such as DEVPLUGD_LOG_FORMAT, to their values.
env: {}
# These settings override those in the container's security context. For example, a backend that opens
# device files needs `privileged: true`.
securityContext: {}
