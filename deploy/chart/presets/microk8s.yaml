# MicroK8s puts the kubelet's root in its snap. The plugin directory does not move with it.
kubeletRoot: /var/snap/microk8s/common/var/lib/kubelet
