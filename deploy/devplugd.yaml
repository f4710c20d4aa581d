# Rendered from deploy/chart with its default values, by `make generate`.
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "devplugd"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: default
    app.kubernetes.io/instance: devplugd
    app.kubernetes.io/name: devplugd
data:
  config.toml: |
    [backend.sriov]
    [backend.udev]
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "devplugd"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: default
    app.kubernetes.io/instance: devplugd
    app.kubernetes.io/name: devplugd
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: default
      app.kubernetes.io/instance: devplugd
      app.kubernetes.io/name: devplugd
  # The new pod starts beside the old and takes over. The old one stays as a standby until the new
  # one has been ready for a while.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  minReadySeconds: 10
  template:
    metadata:
      labels:
        app.kubernetes.io/component: default
        app.kubernetes.io/instance: devplugd
        app.kubernetes.io/name: devplugd
    spec:
      # The daemon needs the host's interfaces, routes and udev events. No port is declared, because two
      # pods share this network during an update.
      hostNetwork: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      priorityClassName: system-node-critical
      containers:
        - name: devplugd
          image: "devplugd:0.1.0"
          imagePullPolicy: IfNotPresent
          args: [run]
          env:
            - name: DEVPLUGD_POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            - {name: "DEVPLUGD_DEV_ROOT", value: "/host-dev"}
            - {name: "DEVPLUGD_INSTANCE", value: "devplugd-kube-system"}
            - {name: "DEVPLUGD_PLUGIN_DIR", value: "/var/lib/kubelet/device-plugins"}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsUser: 0
            seccompProfile:
              type: RuntimeDefault
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 20m
              memory: 64Mi
          terminationMessagePolicy: FallbackToLogsOnError
          # This passes if the daemon answers. No device, backend or kubelet can make it fail.
          livenessProbe:
            exec: {command: [/usr/bin/devplugd, probe, live]}
            periodSeconds: 15
            timeoutSeconds: 10
          # This passes if the daemon is the leader, or is the standby of a newer daemon.
          readinessProbe:
            exec: {command: [/usr/bin/devplugd, probe, ready]}
            periodSeconds: 15
            timeoutSeconds: 10
          volumeMounts:
            # The config's whole directory is mounted, so that the pod sees changes.
            - {name: config, mountPath: /etc/devplugd, readOnly: true}
            # The probes and commands reach this pod's daemon through a socket in this directory.
            - {name: run, mountPath: /run/devplugd}
            # The daemon registers here, and keeps its election files and its symbolic links to device files here.
            - name: device-plugins
              mountPath: "/var/lib/kubelet/device-plugins"
            # The kubelet's socket here shows which pod holds which device.
            - name: pod-resources
              mountPath: "/var/lib/kubelet/pod-resources"
              readOnly: true
            # Faults, stable IDs and retired entries are saved here, so that they survive restarts.
            - name: state
              mountPath: "/var/lib/devplugd/devplugd-kube-system"
            # The daemon writes the specs of resources that use CDI here.
            - name: cdi
              mountPath: "/var/run/cdi"
            # The socket of the SR-IOV network device plugin here shows when that plugin comes or goes.
            - name: plugins-registry
              mountPath: "/var/lib/kubelet/plugins_registry"
              readOnly: true
            # Multus reads each VF's address here.
            - name: devinfo
              mountPath: "/var/run/k8s.cni.cncf.io/devinfo/dp"
            # udev's database has each device's symbolic links, tags and properties.
            - name: udev
              mountPath: "/run/udev"
              readOnly: true
            # The kubelet's links here tell which containers started before a replug. The logs are elsewhere.
            - name: container-starts
              mountPath: "/var/log/containers"
              readOnly: true
            # The daemon sees here which device files exist. Only a privileged container can open them.
            - name: dev
              mountPath: "/host-dev"
              readOnly: true
      volumes:
        - name: config
          configMap: {name: "devplugd"}
        - name: run
          emptyDir: {}
        - name: device-plugins
          hostPath: {path: "/var/lib/kubelet/device-plugins", type: DirectoryOrCreate}
        - name: pod-resources
          hostPath: {path: "/var/lib/kubelet/pod-resources", type: DirectoryOrCreate}
        - name: state
          hostPath: {path: "/var/lib/devplugd/devplugd-kube-system", type: DirectoryOrCreate}
        - name: cdi
          hostPath: {path: "/var/run/cdi", type: DirectoryOrCreate}
        - name: plugins-registry
          hostPath: {path: "/var/lib/kubelet/plugins_registry", type: DirectoryOrCreate}
        - name: devinfo
          hostPath: {path: "/var/run/k8s.cni.cncf.io/devinfo/dp", type: DirectoryOrCreate}
        - name: udev
          hostPath: {path: "/run/udev", type: DirectoryOrCreate}
        - name: container-starts
          hostPath: {path: "/var/log/containers", type: DirectoryOrCreate}
        - name: dev
          hostPath: {path: "/dev", type: DirectoryOrCreate}
