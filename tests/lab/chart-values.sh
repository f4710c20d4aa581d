# shellcheck shell=bash
# `chart` runs these checks of the values for names, the image, the config's source and the pod.

digest=sha256:$(printf '0%.0s' {1..64})
expect "devplugd:next@$digest\"" --set "image.tag=next,image.digest=$digest"
expect 'devplugd:next"|!@sha256' --set "image.digest=$digest,groups.a.image.tag=next"
expect 'digest|!kind:' --set image.digest=abc
expect 'name: "devplugd-x"|io/name: x|"devplugd-kube-system"|!io/name: devplugd' --set nameOverride=x
expect 'name: "x-a"|io/name: devplugd|"devplugd-kube-system"' --set fullnameOverride=x,groups.a.env.A=1

# Every object and pod template has the common labels, and no selector has them.
everything=$(render -f tests/compat/0.1.0/values.yaml --set commonLabels.team=a,commonLabels.'app\.kubernetes\.io/name=b' \
    --set serviceMonitor.enabled=true,prometheusRule.enabled=true,dashboard.enabled=true \
    --set-literal "groups.mps.config=$(mps $'[cluster]')")
count() { grep -cE "$1" <<<"$everything"; }
(($(count '^ +team: a$') == $(count '^kind:|^  template:'))) || die "$everything"$'\n'"commonLabels are not where they belong"
[[ $everything != *'io/name: b'* ]] || die "commonLabels override a selector's label"

files=(--set-json 'configFiles={"a.toml": "[cluster]\n[resource]\nname = \"a.io/one\"",
    "b.toml": "[backend.sriov]\n[[resource]]\nname = \"a.io/two\"\nevict_after = \"1m\""}')
expect 'a.toml:|b.toml:|"DEVPLUGD_CONFIG", value: "/etc/devplugd"|devinfo|io/one\\.present|io/two\\.present|pods/eviction' "${files[@]}"
expect '!config.toml|!/run/udev' "${files[@]}"
expect 'config.toml:|a.toml:|privileged|devinfo' "${files[@]}" --set-literal 'config=[backend.nvidia]'
expect 'privileged: true' --set-literal 'config=[backend.amd]'
expect 'a.toml:|c.toml:|/run/udev|!b.toml' "${files[@]}" --set-json 'groups.x.configFiles={"b.toml": "", "c.toml": "[backend.udev]"}'
expect_hook 'a.toml:|b.toml:|DEVPLUGD_CONFIG' "${files[@]}"
expect 'c.toml of group default is not TOML' --set-json 'configFiles={"c.toml": "["}'
expect 'both config and a config.toml' --set-json 'configFiles={"config.toml": "[cluster]"}' --set-literal 'config=[backend.udev]'
expect 'c.yaml|!kind:' --set-json 'configFiles={"c.yaml": "[cluster]"}'

existing=(--set existingConfigMap=theirs --set-literal $'configOutline=[cluster]\n[backend.sriov]')
expect_all '{name: "theirs"}|DEVPLUGD_CONFIG|devinfo|ClusterRole|kind: Job|!/run/udev|!kind: ConfigMap|!.check' "${existing[@]}"
expect 'kind: ConfigMap|/run/udev|!theirs|!DEVPLUGD_CONFIG' "${existing[@]}" --set-literal 'groups.a.config=[backend.udev]'
expect 'kube-system/theirs|set configOutline' --set existingConfigMap=theirs

extra=(--set-json 'extraVolumes=[{"name": "more", "emptyDir": {}}],extraVolumeMounts=[{"name": "more", "mountPath": "/more"}]')
expect 'mountPath: /more|- emptyDir: {}|args: [run, "--log-level", "debug"]' "${extra[@]}" \
    --set 'extraArgs={--log-level,debug}' --set-literal 'config=backend.udev.wait_for = "/more/a"'
expect_hook '!more' "${extra[@]}"
expect_hook 'mountPath: /more|- emptyDir: {}' "${extra[@]}" --set-literal 'config=backend.a.library = "/more/a.so"'

expect '!systemd|!BOOT_SERVICE|!AWAIT_DEVICES|!DEVPLUGD_BRIDGE|!kind: Role'
expect '"DEVPLUGD_BRIDGE", value: "false"' --set bridge=false
expect 'path: "/etc/systemd/system"|AWAIT_DEVICES|\"capabilities\":[]|resourceNames: ["devplugd"]|!automount|!ClusterRole' \
    --set bootService=true
expect '\"mountPath\":\"/host\",\"path\":\"/\"|!capabilities' --set bootService=true --set-file config=deploy/samples/gpu.toml
# shellcheck disable=SC2016 # The text is for the kubelet.
expect '\"mountPath\":\"/b\",\"path\":\"/a/$$(c)\",\"readOnly\":false' --set bootService=true --set-json \
    'extraVolumes=[{"name": "a", "hostPath": {"path": "/a"}}],extraVolumeMounts=[{"name": "a", "mountPath": "/b", "subPath": "$(c)"}]'
expect 'cannot mount "/a:b"' --set 'bootService=true,hostPaths[0].path=/a:b'
expect_hook '!BOOT_SERVICE|!systemd' --set bootService=true

# An image that is older than the chart must get nothing new from the default values.
expect 'args: [run]|!DEVPLUGD_CONFIG|!DEVPLUGD_GROUP'
expect '"DEVPLUGD_GROUP", value: "a"' --set groups.a.env.A=1
# `helm upgrade --reuse-values` renders with an earlier release's values.yaml in place of the chart's.
reused=$(mktemp -d)
trap 'rm -r "$reused"' EXIT
cp -r deploy/chart/. "$reused"
while read -r version commit; do
    git show "$commit:deploy/chart/values.yaml" >"$reused/values.yaml"
    for setting in 'config=[backend.udev]' $'groups.a.config=[cluster]\n[backend.nvidia]\n[metrics]\nlisten = 1'; do
        diff <(render --no-hooks --set-literal "$setting") <(chart=$reused render --no-hooks --set-literal "$setting") ||
            die "a value that $version lacks does not act as its default"
    done
done <tests/compat/releases

metrics=(--set-literal $'config=backend.udev = {}\nmetrics.listen = 9420')
expect '!monitoring.coreos.com|!grafana' "${metrics[@]}"
expect 'kind: ServiceMonitor|port: metrics|targetLabel: node|interval: "1m"|release: a' "${metrics[@]}" \
    --set serviceMonitor.enabled=true,serviceMonitor.interval=1m,serviceMonitor.labels.release=a
expect 'nothing to scrape' --set serviceMonitor.enabled=true
expect 'grafana_dashboard: "1"|namespace: "a"|devplugd.json|{{health}}' --set dashboard.enabled=true,dashboard.namespace=a
render -s templates/monitoring.yaml --set prometheusRule.enabled=true | sed '1,/^spec:/d' >"$reused/rules.yaml"
[[ $(tests/lab/tool promtool check rules "$reused/rules.yaml") == *" $(grep -c -- '- alert:' deploy/alerts.yaml) rules found"* ]] ||
    die "the PrometheusRule lacks some of deploy/alerts.yaml"
# A query that falls back to zero returns data even if its metric is misspelt.
while read -r metric; do
    grep -qw "$metric" docs/metrics.md deploy/alerts.yaml || die "the dashboard has the unknown metric $metric"
done < <(grep -oP 'devplugd_\w+' deploy/chart/files/dashboard.json | sed -E 's/_(sum|count)$//' | sort -u)

# expect_preset NAME TEXTS [ARG...]
expect_preset() { expect_all "kind: DaemonSet|$2" -f "deploy/chart/presets/$1.yaml" "${@:3}"; }
expect_preset k3s 'spc_t|path: "/var/lib/kubelet/pod-resources"'
expect_preset rke2 'spc_t|path: "/var/lib/kubelet/pod-resources"'
expect_preset k0s 'path: "/var/lib/k0s/kubelet/pod-resources"|path: "/var/lib/kubelet/device-plugins"'
expect_preset microk8s 'path: "/var/snap/microk8s/common/var/lib/kubelet/pod-resources"'
expect_preset talos 'path: "/run/cdi"'
expect_preset openshift 'spc_t|scc:privileged|AccountName: "devplugd"|AccountName: "devplugd.check"|!kind: ClusterRoleB'
expect_all 'serviceAccountName: "devplugd"' -s templates/mps.yaml --set scc=privileged --set-literal "config=$(mps '')"
expect_preset gke 'kind: ResourceQuota|["system-node-critical","other"]' --set groups.a.env.A=1,groups.b.priorityClassName=other
expect_preset eks '- fargate'
expect_preset aks '- virtual-kubelet'
