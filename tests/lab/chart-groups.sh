# shellcheck shell=bash
# `chart` runs these checks of the warnings about groups. `lookups` checks what needs a cluster.

# expect_overlap yes|no TERMS TERMS: check the verdict on two groups with these affinity terms.
expect_overlap() {
    local required=affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms not=
    if [[ $1 == no ]]; then not='!'; fi
    expect "kind: DaemonSet|${not}groups a and b" --set-json "groups.a.$required=[$2],groups.b.$required=[$3]"
}
# term OPERATOR [VALUE...]: print a term about the label k.
term() {
    local values=
    if (($# > 1)); then printf -v values '"%s",' "${@:2}"; fi
    echo "{\"matchExpressions\": [{\"key\": \"k\", \"operator\": \"$1\", \"values\": [${values%,}]}]}"
}

expect '!devplugd.io/warning' --set nodeSelector.a=b
expect '!devplugd.io/warning' --set groups.a.env.A=1
expect 'No group selects all nodes|!groups a and b' --set groups.a.nodeSelector.k=x,groups.b.nodeSelector.k=y
expect 'groups a and b' --set groups.a.nodeSelector.k=x,groups.b.nodeSelector.l=y
expect 'groups a and default|!No group selects' --set groups.a.nodeSelector.k=x,groups.default.env.A=1
expect_overlap no "$(term In x y)" "$(term NotIn x y z)"
expect_overlap yes "$(term In x y)" "$(term NotIn x)"
expect_overlap no "$(term Exists)" "$(term DoesNotExist)"
expect_overlap yes "$(term NotIn x)" "$(term DoesNotExist)"
expect_overlap yes "$(term NotIn x)" "$(term Exists)"
expect_overlap no "$(term Gt 4)" "$(term Lt 5)"
expect_overlap yes "$(term Gt 4)" "$(term Lt 6)"
expect_overlap yes "$(term In x), $(term In y)" "$(term In y)"
