# k3s keeps the kubelet's root in the usual place, also when --data-dir moves its other files.
kubeletRoot: /var/lib/kubelet
# With --selinux, a pod needs this type to reach the kubelet's sockets. Elsewhere it has no effect.
securityContext:
  seLinuxOptions: {type: spc_t}
