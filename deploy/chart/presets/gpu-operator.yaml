# Takes the place of the device plugin of NVIDIA's GPU operator. Install the operator with
# devicePlugin.enabled=false, and this chart in the operator's namespace.

# The operator changes this label to clear a node for a driver upgrade or a change of MIG mode,
# and then waits for the pods with that label to go.
nodeSelector:
  nvidia.com/gpu.deploy.device-plugin: "true"
podLabels:
  app: nvidia-device-plugin-daemonset

hostPaths:
  - path: /run/nvidia/validations

config: |
  [backend.nvidia]
  wait_for = ["/run/nvidia/validations/toolkit-ready"]
  # Where the driver's container mounts its root. Leave it out if the host has the driver.
  driver_root = "/run/nvidia/driver"

  # Whole cards and MIG slices alike, as with the operator's strategy `single`.
  [[resource]]
  name = "nvidia.com/gpu"
  backend = "nvidia"
  # This needs NVIDIA's runtime. Where that is not the default one, write `cdi = true` instead.
  options.hand_over = ["variable", "nodes"]
