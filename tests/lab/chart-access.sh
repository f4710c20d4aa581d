# shellcheck shell=bash
# `chart` runs these checks of the access that [cluster] gets. `policy` tries it on an API server.

# expect_rights 'RESOURCE:VERB,VERB ...' CLUSTER-KEYS [ENTRY-KEYS [ARG...]]: check the whole role.
expect_rights() {
    local rights entry='name = "a.io/b", backend = "udev"'
    rights=$(render -s templates/rbac.yaml "${@:4}" \
        --set-literal "config=cluster = {$2}"$'\nbackend.udev = {}\n'"resource = {$entry${3:+, $3}}" |
        sed -n 's/.*resources: \[\(.*\)\], verbs: \[\(.*\)\]}/\1:\2/p' | tr -d ' ' | paste -sd' ')
    [[ $rights == "nodes:get,list,watch${1:+ $1}" ]] || die "expected the rights $1 and not $rights with: ${*:2}"
}
# only SWITCH: print the keys that turn off all other switches.
only() { printf '%s = false\n' labels events condition node_devices | grep -v "^$1 " | paste -sd,; }

reports='nodedevices:get,list,watch,create,patch nodedevices/status:patch,update'
expect_rights "nodes:patch nodes/status:patch $reports events:create pods:get" ''
expect_rights '' "$(only none)"
expect_rights 'nodes:patch' "$(only labels)"
expect_rights '' "$(only labels), nfd_dir = \"/f\""
expect_rights 'nodes/status:patch' "$(only condition)"
expect_rights 'events:create pods:get' "$(only events)"
expect_rights "$reports pods:get pods/eviction:create" "$(only node_devices)" 'evict_after = "5m"'
expect_rights "nodes:patch nodes/status:patch $reports nodedevices:delete" "$(only none)" 'evict_after = "5m"' --set cleanNodes=true

cluster=(--set-literal $'config=[cluster]\n[backend.nvidia]\nnode_selector = "a in (b,c),!d"')
expect 'serviceAccountName|NODE_NAME|privileged|system.nodes"|system.events"|!automount|!plugins_registry|!pods/eviction' "${cluster[@]}"
expect 'kind: ClusterRole|!AdmissionPolicy' "${cluster[@]}" --set admissionPolicy=false --kube-version 1.29.0
expect 'need Kubernetes 1.30|admissionPolicy' "${cluster[@]}" --kube-version 1.29.0
expect 'labelPrefixes|!kind:' "${cluster[@]}" --set 'labelPrefixes={acme}'
expect $'mountPath: "/f"\n            #|path: "/f"' --set-literal $'config=cluster.nfd_dir = "/f/"\nbackend.udev = {}'
expect 'nfd_dir must be an absolute path' --set-literal $'config=cluster.nfd_dir = "f"\nbackend.udev = {}'
expect_hook '!serviceAccountName|automountServiceAccountToken: false' "${cluster[@]}"
expect '"devplugd-a.kube-system.evictions"|!"devplugd-b.kube-system.evictions"' "${cluster[@]}" --set groups.b.env.A=1 \
    --set-literal $'groups.a.config=[cluster]\n[backend.udev]\n[[resource]]\nevict_after = 0'

expect 'args: [clean, "--wait", "--nfd-dir", "/f"]|maxSurge: 0, maxUnavailable: 100%|!minReady|probe, ready' \
    --set-literal $'config=cluster.nfd_dir = "/f"\nbackend.udev = {}' --set cleanNodes=true
expect_all 'args: [clean, "--wait"]|devplugd.io/cleaning: "1"|!kind: Job|!ClusterRole' --set cleanNodes=true
