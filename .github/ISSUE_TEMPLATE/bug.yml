name: Bug report
description: devplugd crashes, loses the kubelet, or does something other than the manual says.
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
      label: What happened, and what did you expect?
      description: Include the steps that bring the problem about, if you know them.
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
    id: environment
    attributes:
      label: Environment
      value: |
        - devplugd (`devplugd --version`):
        - Installed with (Helm, the plain manifest, systemd):
        - Kubernetes:
        - Container runtime:
        - Kernel:
    validations:
      required: true
  - type: textarea
    id: log
    attributes:
      label: The daemon's log
      description: Paste the lines from around the time of the problem.
      render: text
