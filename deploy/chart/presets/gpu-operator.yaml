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
  [backend.nvidia]
  wait_for = ["/run/nvidia/validations/toolkit-ready"]
  # The operator's driver container mounts its root here. Remove this line if the driver is on the host.
  driver_root = "/run/nvidia/driver"

  # This entry takes whole GPUs and MIG devices alike, as the operator's strategy `single` does.
  [[resource]]
  name = "nvidia.com/gpu"
  backend = "nvidia"
  # This needs NVIDIA's container runtime. If that is not the default runtime, write `cdi = true` instead.
  options.hand_over = ["variable", "nodes"]
