# shellcheck shell=bash
# These functions configure and run a node's containerd and kubelet. `cluster` uses them in its
# namespaces, and `guest-node` in the guest.

export CLUSTER_CACHE=${CLUSTER_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/devplugd/cluster}
state=${CLUSTER_DIR:-$CLUSTER_CACHE/node}
debs=$CLUSTER_CACHE/debs
# A running node keeps the version that it was started with.
version=${K8S_VERSION:-1.34.3}
if [[ -f $state/cgroups ]]; then version=$(<"$state/version"); fi
# This feature gate shows the health of DRA devices in pods' status.
gates=
if dpkg --compare-versions "$version" ge 1.34; then gates=ResourceHealthStatus=true; fi
if [[ -s $state/gates ]]; then gates+=,$(<"$state/gates"); fi
export PATH=$CLUSTER_CACHE/k8s-$version/bin:$debs/usr/bin:$PATH
export KUBECONFIG=$state/kubeconfig KUBECACHEDIR=$state/kubectl-cache

die() { echo "${0##*/}: $*" >&2; exit 1; }

# await WHAT COMMAND...: poll until COMMAND succeeds or the time is up.
await() {
    local what=$1 deadline=$((SECONDS + ${CLUSTER_TIMEOUT:-120}))
    until "${@:2}" &>/dev/null; do
        ((SECONDS < deadline)) || die "timed out waiting for $what; see $state/log"
        sleep 0.2
    done
}

# daemon PROGRAM ARG...: start the program in the background, with a log and a PID file.
daemon() {
    setsid "$@" </dev/null &>>"/var/log/$1.log" &
    echo $! >"/run/$1.pid"
}

write_node_config() {
    mkdir -p "$state/cni"
    cat >"$state/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
tlsCertFile: $state/cert
tlsPrivateKeyFile: $state/key
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volume-plugins
makeIPTablesUtilChains: false
failSwapOn: false
topologyManagerPolicy: best-effort    # With a policy, a held ID that leaves a list is fatal.
nodeStatusUpdateFrequency: 1s
oomScoreAdj: 0                        # Lowering the score needs CAP_SYS_RESOURCE.
imageGCHighThresholdPercent: 100      # The images cannot be pulled again.
evictionHard: {memory.available: 1Mi} # This turns off eviction for disk pressure.
featureGates: {${gates//=/: }}
END
    cat >"$state/containerd.toml" <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:test"
enable_cdi = true
cdi_spec_dirs = ["/var/run/cdi"]
disable_apparmor = true
restrict_oom_score_adj = true # Lowering the score needs CAP_SYS_RESOURCE.
cni = { bin_dir = "$state/cni", conf_dir = "$state/cni" }
END
    # This CNI plugin gives each pod nothing but its own loopback interface.
    echo '{"cniVersion":"0.3.1","name":"pods","type":"loopback"}' >"$state/cni/pods.conf"
    cat >"$state/cni/loopback" <<'END'
#!/bin/sh
[ "$CNI_COMMAND" = ADD ] || exit 0
nsenter --net="$CNI_NETNS" ip link set lo up
echo '{"cniVersion":"0.3.1","interfaces":[{"name":"eth0"}],
       "ips":[{"version":"4","interface":0,"address":"127.0.0.1/8"}]}'
END
    chmod +x "$state/cni/loopback"
}

containerd_command=(containerd --config "$state/containerd.toml")
# The kubelet refuses a loopback --node-ip, but takes one as the node's name.
kubelet_command=(kubelet --config "$state/kubelet.yaml" --kubeconfig "$KUBECONFIG"
    --container-runtime-endpoint unix:///run/containerd/containerd.sock
    --hostname-override 127.0.0.1 -v "${KUBELET_VERBOSITY:-2}")

start_containerd() {
    daemon "${containerd_command[@]}"
    import_base_images
}

import_base_images() {
    local root=/var/lib/busybox
    mkdir -p "$root"/{bin,tmp} && cp "$debs/usr/bin/busybox" "$root/bin"
    "$root/bin/busybox" --install "$root/bin"
    await containerd ctr version
    import_image pause "$root" sleep infinity
    import_image busybox "$root" sh
}

# import_image NAME DIR COMMAND...: import a one-layer image in `docker save` format.
import_image() {
    local work digest command
    work=$(mktemp -d /var/lib/image.XXXXXX)
    tar -C "$2" -cf "$work/layer.tar" .
    digest=$(sha256sum <"$work/layer.tar" | cut -d' ' -f1)
    command=$(printf '"%s",' "${@:3}")
    cat >"$work/config.json" <<END
{"architecture": "$(dpkg --print-architecture)", "os": "linux",
 "config": {"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"], "Cmd": [${command%,}],
            "Entrypoint": [${ENTRYPOINT:+\"$ENTRYPOINT\"}]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$digest"]}}
END
    echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"localhost/$1:test\"],
            \"Layers\": [\"layer.tar\"]}]" >"$work/manifest.json"
    tar -C "$work" -c . | ctr -n k8s.io images import - >/dev/null
    rm -r "$work"
}

stopped() { [[ ! -f /run/$1.pid ]] || ! kill -0 "$(<"/run/$1.pid")" 2>/dev/null; }

# stop PROGRAM [SIGNAL]: signal the program and wait for it to exit.
stop() {
    stopped "$1" || kill -s "${2:-TERM}" "$(<"/run/$1.pid")"
    await "$1 to exit" stopped "$1"
    rm -f "/run/$1.pid"
}

start_kubelet() {
    stopped kubelet || die "the kubelet is running already"
    daemon "${kubelet_command[@]}"
    await "the kubelet" busybox wget -qO- http://127.0.0.1:10248/healthz
}
