apiVersion: v2
name: devplugd
description: A Kubernetes device plugin for GPUs, SR-IOV NICs and any device file
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
annotations:
  licenses: Apache-2.0
