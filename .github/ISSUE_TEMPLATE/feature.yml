name: Feature request
description: You need something that devplugd cannot do.
body:
  - type: textarea
    id: goal
    attributes:
      label: What do you want to do?
      description: Describe the hardware and the workload, and what stands in your way.
    validations:
      required: true
  - type: textarea
    id: workaround
    attributes:
      label: How do you do it today?
      description: Name any other plugin or workaround that you use.
