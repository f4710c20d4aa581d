name: Device problem
description: A device is missing, is wrongly unhealthy, or does not work in a pod.
body:
  - type: markdown
    attributes:
      value: |
        Run the commands that this form asks for on the affected node, in the daemon's pod or as root on the host:

        ```sh
        pod=$(kubectl -n kube-system get pods -o name -l app.kubernetes.io/name=devplugd --field-selector spec.nodeName=$NODE)
        kubectl -n kube-system exec $pod -- devplugd doctor
        kubectl -n kube-system exec $pod -- devplugd status
        ```

        The output and your config can contain pod names, serial numbers and tokens. Remove what should not be public.
        Do not report a vulnerability here: `SECURITY.md` says how to do that privately.
  - type: textarea
    id: problem
    attributes:
      label: Which device is it, and what goes wrong?
      description: Give the model, and the versions of its driver, the kernel and Kubernetes.
    validations:
      required: true
  - type: textarea
    id: doctor
    attributes:
      label: Output of `devplugd doctor`
      description: If the command cannot run, say why.
      render: text
    validations:
      required: true
  - type: textarea
    id: status
    attributes:
      label: Output of `devplugd status`
      description: If no daemon answers, paste the error.
      render: text
    validations:
      required: true
  - type: textarea
    id: config
    attributes:
      label: Config
      render: toml
    validations:
      required: true
  - type: textarea
    id: explain
    attributes:
      label: Output of `devplugd explain DEVICE`
      description: If devplugd does not know the device, paste the output of `devplugd devices` instead.
      render: text
