# k0s puts the kubelet's root in its data directory. The plugin directory does not move with it.
kubeletRoot: /var/lib/k0s/kubelet
