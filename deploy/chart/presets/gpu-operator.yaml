# With these values, devplugd replaces the device plugin of NVIDIA's GPU operator. Install the operator
# with devicePlugin.enabled=false, and install this chart in the operator's namespace.

# Before a driver upgrade or a change of MIG mode, the operator changes this node label. It then waits
# until the pods with this pod label have left the node.
nodeSelector:
  nvidia.com/gpu.deploy.device-plugin: "true"
podLabels:
  app: nvidia-device-plugin-daemonset

hostPaths:
  - path: /run/nvidia/validations

config: |
  # The backend finds the driver where the operator has, in its driver container or on the host.
  [backend.nvidia]
  wait_for = ["/run/nvidia/validations/toolkit-ready"]

  # This entry takes whole GPUs and MIG devices alike, as the operator's strategy `single` does.
  [[resource]]
  name = "nvidia.com/gpu"
  backend = "nvidia"
  # From release 25.10, the operator turns CDI on in the container runtime.
  cdi = true
  cdi_annotation = true
  # Before that, it makes NVIDIA's runtime the default, which reads the variable. Where CDI is on, the
  # spec blanks the variable, so that a container is not set up twice.
  options.hand_over = ["variable", "nodes"]
