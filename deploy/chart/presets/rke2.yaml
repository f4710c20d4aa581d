# RKE2 keeps the kubelet's root in the usual place. Under its CIS profile, install in kube-system.
kubeletRoot: /var/lib/kubelet
# With `selinux: true`, a pod needs this type to reach the kubelet's sockets. Elsewhere it has no effect.
securityContext:
  seLinuxOptions: {type: spc_t}
