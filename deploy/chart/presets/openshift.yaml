# The pods mount host paths and use the host's network, and some are privileged.
scc: privileged
# A pod needs this SELinux type to reach the kubelet's sockets.
securityContext:
  seLinuxOptions: {type: spc_t}
