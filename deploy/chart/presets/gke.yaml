# Outside kube-system, GKE admits system-node-critical pods only where a quota names that class.
priorityQuota: true
