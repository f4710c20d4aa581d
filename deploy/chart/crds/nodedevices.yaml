apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodedevices.devplugd.io
spec:
  group: devplugd.io
  scope: Cluster
  names: {kind: NodeDevices, listKind: NodeDevicesList, plural: nodedevices, singular: nodedevice}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Healthy, type: string, jsonPath: .status.healthy}
        - {name: Devices, type: integer, jsonPath: .status.counts.devices}
        - {name: Unhealthy, type: integer, jsonPath: .status.counts.unhealthy}
        - {name: Missing, type: integer, jsonPath: .status.counts.missing}
        - {name: Cordoned, type: integer, jsonPath: .status.counts.cordoned}
        - {name: Withheld, type: integer, jsonPath: .status.counts.withheld, priority: 1}
        - {name: Config, type: string, jsonPath: .status.config.summary}
        - {name: Allocatable, type: string, jsonPath: .status.allocatable}
        - {name: Version, type: string, jsonPath: .status.version, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message}
      schema:
        openAPIV3Schema:
          description: The devices of the node of the same name, as devplugd reports them.
          type: object
          properties:
            spec:
              description: What an admin asks for. devplugd never changes it.
              type: object
              properties:
                cordons:
                  description: The devices to take out of service. Running pods keep them.
                  type: array
                  maxItems: 256
                  items:
                    type: object
                    required: [device]
                    properties:
                      device:
                        description: The device's ID, PCI address or device file, or an attribute such as index=3.
                        type: string
                        minLength: 1
                        maxLength: 4096
                      backend:
                        description: The device's backend, if several backends have such a device.
                        type: string
                        maxLength: 32
                      reason:
                        description: The reason, which is shown to whoever finds the device cordoned.
                        type: string
                        maxLength: 500
            status:
              description: What devplugd last reported. The node's condition DevicesHealthy has the time of its last heartbeat.
              type: object
              properties:
                healthy:
                  description: The status of the node's condition DevicesHealthy, or Unknown while a backend is starting.
                  type: string
                message:
                  description: The first thing that is wrong, in short.
                  type: string
                allocatable:
                  description: The allocatable amount of each resource, in short.
                  type: string
                instance:
                  description: The instance of devplugd that writes this object.
                  type: string
                version:
                  description: The release of devplugd.
                  type: string
                observedGeneration:
                  description: The generation of the spec whose cordons are in force.
                  type: integer
                counts:
                  description: The numbers of devices in all resources. Replicas are not counted.
                  type: object
                  properties:
                    devices: {type: integer}
                    unhealthy: {type: integer}
                    missing: {type: integer}
                    cordoned: {type: integer}
                    withheld: {type: integer}
                config:
                  type: object
                  properties:
                    summary:
                      description: The digest, followed by a note if a newer config is refused.
                      type: string
                    digest:
                      description: The digest of the config in force.
                      type: string
                    refused:
                      description: The errors of a newer config that was refused.
                      type: array
                      items: {type: string}
                problems:
                  description: What is wrong, other than a device or the config.
                  type: array
                  items: {type: string}
                backends:
                  type: array
                  items:
                    type: object
                    properties:
                      name: {type: string}
                      status: {type: string}
                      reason: {type: string}
                resources:
                  type: array
                  items:
                    type: object
                    properties:
                      name: {type: string}
                      devices: {type: integer}
                      capacity: {type: integer}
                      allocatable: {type: integer}
                unhealthy: &groups
                  description: Devices, grouped by their reason. A group names only some of its devices if there are many.
                  type: array
                  items:
                    type: object
                    properties:
                      resource: {type: string}
                      backend: {type: string}
                      reason: {type: string}
                      count: {type: integer}
                      devices:
                        type: array
                        items: {type: string}
                      pods:
                        type: array
                        items: {type: string}
                cordoned: *groups
                withheld: *groups
