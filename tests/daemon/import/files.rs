//! These tests cover what is the same for every importer: releases, lists and several documents.

use std::process::Stdio;

use super::*;

const VALUES: &str = "\
migStrategy: single
config:
  map:
    default: |-
      version: v1
      sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}
";
const SHARED: &str = "name = 'nvidia.com/gpu'; replicas = 4";

pub(super) fn flux(chart: &str, rest: &str) -> String {
    format!(
        "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata: {{name: r}}\nspec:\n  \
         chart: {{spec: {{chart: {chart}}}}}\n{}",
        indent(rest, 2)
    )
}

fn argo(chart: &str, helm: &str) -> String {
    format!(
        "apiVersion: argoproj.io/v1alpha1\nkind: Application\nmetadata: {{name: a}}\nspec:\n  \
         sources:\n  - {{repoURL: git.example.com/a, ref: values}}\n  - repoURL: example.com\n    \
         chart: {chart}\n    helm:\n{}",
        indent(helm, 6)
    )
}

/// Returns each way to keep `values` in Git.
pub(super) fn releases(chart: &str, values: &str) -> Vec<String> {
    let under = |key: &str| format!("{key}\n{}", indent(values, 2));
    let k3s = format!(
        "kind: HelmChart\nspec:\n  chart: {chart}\n{}",
        indent(&under("valuesContent: |-"), 2)
    );
    let namespace = "apiVersion: v1\nkind: Namespace\nmetadata: {name: n}\n";
    let unrelated = flux("storage", "values: {driver: {enabled: true}, config: {name: other}}");
    vec![
        values.to_owned(),
        under(&format!("{chart}:")),
        flux(chart, &under("values:")),
        flux(&format!("./charts/{chart}"), &format!("values:\n{}", indent(&under("inner:"), 2))),
        format!(
            "{}---\n{}",
            config_map("v", "values.yaml", values),
            flux(chart, "valuesFrom: [{kind: ConfigMap, name: v}]")
        ),
        argo(chart, &under("values: |")),
        argo(chart, &under("valuesObject:")),
        format!(
            "kind: Kustomization\nhelmCharts:\n- name: {chart}\n{}",
            indent(&under("valuesInline:"), 2)
        ),
        format!(
            "releases:\n- name: r\n  chart: repo/{chart}\n  values:\n  -\n{}",
            indent(values, 4)
        ),
        format!("kind: List\nitems:\n-\n{}-\n{}", indent(namespace, 2), indent(&k3s, 2)),
        format!("\u{feff}---\n{namespace}---\n{unrelated}---\n# none\n---\n{k3s}---\n")
            .replace('\n', "\r\n"),
        k3s,
    ]
}

#[test]
fn every_importer_takes_every_kind_of_release() {
    let sriov = "sriovDevicePlugin:\n  resources: [{name: hostdev, vendors: [15b3]}]";
    let generic = "env: {DOMAIN: a.io}\nimage: {repository: squat/generic-device-plugin}\nconfig:\n  \
                   data: |\n    devices: [{name: kvm, groups: [{paths: [{path: /dev/kvm}]}]}]";
    for (plugin, chart, values, expected) in [
        ("nvidia", "nvidia-device-plugin", VALUES, SHARED),
        ("sriov", "network-operator", sriov, "name = 'nvidia.com/hostdev'"),
        ("generic", "generic-device-plugin", generic, "name = 'a.io/kvm'"),
    ] {
        let plain = converted(plugin, values, &[]);
        assert!(plain.contains(expected), "{plain}");
        for release in releases(chart, values) {
            assert_eq!(converted(plugin, &release, &[]), plain, "{release}");
        }
    }
}

#[test]
fn later_values_override_earlier_ones_as_in_helm() {
    let chart = "nvidia-device-plugin";
    let whole = "name = 'nvidia.com/gpu'; match = { kind = 'gpu' }; replicas = 4";
    let overlay =
        flux(chart, "valuesFrom: [{kind: ConfigMap, name: v}]\nvalues: {migStrategy: none}");
    let base = config_map("v", "values.yaml", VALUES);
    assert_eq!(converted("nvidia", &format!("{base}---\n{overlay}"), &[]), whole);
    let set =
        format!("values: |\n{}parameters: [{{name: migStrategy, value: none}}]", indent(VALUES, 2));
    assert_eq!(converted("nvidia", &argo(chart, &set), &[]), whole);
    assert_eq!(converted("nvidia", &format!("{VALUES}migStrategy: none"), &[]), whole);
    let k3s = "kind: HelmChart\nspec:\n  chart: gpu-operator\n  set:\n    driver.enabled: 'false'\n    \
               devicePlugin.env[0].name: DEVICE_LIST_STRATEGY\n    devicePlugin.env[0].value: cdi-cri";
    assert_eq!(converted("nvidia", k3s, &[]), "name = 'nvidia.com/gpu'; cdi = true");
}

#[test]
fn what_is_elsewhere_is_named_with_what_to_do() {
    let chart = "nvidia-device-plugin";
    let reference = flux(chart, "values:\n  migStrategy: single\n  config: {name: slicing}");
    refused(
        "nvidia",
        &reference,
        &["theirs:8:20", "ConfigMap \"slicing\"", "kubectl get configmap"],
    );
    let config = "sharing: {timeSlicing: {resources: [{name: gpu, replicas: 4}]}}";
    let decoy = config_map("unused", "a", "flags: {gdsEnabled: true}");
    let both = format!("{reference}---\n{decoy}---\n{}", config_map("slicing", "any", config));
    assert_eq!(converted("nvidia", &both, &[]), SHARED);

    let files = "valueFiles: [$values/gpu.yaml]";
    refused("nvidia", &argo(chart, files), &["\"$values/gpu.yaml\"", "helm get values"]);
    refused("generic", &flux("app-template", "valuesFrom: [{name: v}]"), &["values in \"v\""]);
    let partly = argo(chart, &format!("{files}\nvaluesObject:\n{}", indent(VALUES, 2)));
    assert_eq!(converted("nvidia", &partly, &["\"$values/gpu.yaml\""]), SHARED);
    let one_file = "fileParameters: [{name: config.map.default, path: gpu.yaml}]";
    refused("nvidia", &argo(chart, one_file), &["values in \"gpu.yaml\""]);
    let helmfile = format!("releases: [{{chart: {chart}, set: [{{name: a, file: gpu.yaml}}]}}]");
    refused("nvidia", &helmfile, &["values in \"gpu.yaml\""]);
    let patched = |path: &str| {
        let patches = format!("[{{kustomize: {{patches: [{{patch: '[{{path: {path}}}]'}}]}}}}]");
        flux(chart, &format!("postRenderers: {patches}\nvalues:\n{}", indent(VALUES, 2)))
    };
    assert_eq!(converted("nvidia", &patched("/containers/0/env/-"), &["not applied"]), SHARED);
    assert_eq!(converted("nvidia", &patched("/spec/affinity"), &[]), SHARED);
    refused("sriov", "kind: Kustomization\nresources: [a.yaml]", &["no config", "kustomize build"]);
    refused("nvidia", "kind: ConfigMap\n{{- if .Values.a }}\ndata: {}", &["helm template"]);
}

#[test]
fn a_chart_that_flux_refers_to_is_known_by_its_repository_or_its_release() {
    let release = |name: &str| {
        format!(
            "kind: HelmRelease\nmetadata: {{name: {name}}}\nspec:\n  chartRef: {{name: c}}\n  \
             values: {{driver: {{enabled: false}}}}\n---\n"
        )
    };
    let repository = "kind: OCIRepository\nmetadata: {name: c}\n\
                      spec: {url: 'oci://example.com/gpu-operator', ref: {tag: v25.10.1}}";
    let with_cdi = "name = 'nvidia.com/gpu'; cdi = true; cdi_annotation = true";
    assert_eq!(converted("nvidia", &(release("r") + repository), &[]), with_cdi);
    converted("nvidia", &release("gpu-operator"), &["--env DEVICE_LIST_STRATEGY="]);
}

#[test]
fn a_key_chooses_among_several_configs_or_releases() {
    let two = format!("{VALUES}    whole: 'version: v1'\n");
    assert_eq!(converted("nvidia --key default", &two, &[]), SHARED);
    assert_eq!(converted("nvidia --key whole", &two, &[]), "name = 'nvidia.com/gpu'");
    refused("nvidia --key hole", &two, &["did you mean `whole`"]);

    let release = |name: &str, values: &str| {
        flux("nvidia-device-plugin", &format!("values:\n{}", indent(values, 2)))
            .replace("name: r", name)
    };
    let (first, second) =
        (release("name: a", VALUES), release("name: b", &VALUES.replace('4', "8")));
    refused("nvidia", &format!("{first}---\n{second}"), &["`--key` among a, b"]);
    assert_eq!(converted("nvidia --key a", &format!("{first}---\n{second}"), &[]), SHARED);
    assert_eq!(
        converted("nvidia", &format!("{first}---\n{}", release("name: b", VALUES)), &[]),
        SHARED
    );
}

#[test]
fn an_error_names_its_place_through_every_layer() {
    let nested =
        |values: &str| argo("nvidia-device-plugin", &format!("values: |\n{}", indent(values, 2)));
    refused("nvidia", &nested(&VALUES.replace('4', "x")), &["theirs [values] [default]:2:70"]);
    refused(
        "nvidia",
        &nested(&VALUES.replace("single", "singel")),
        &["theirs [values]:1:14", "`single`"],
    );
    refused(
        "nvidia",
        &nested(&VALUES.replace("}]}}", "")),
        &["theirs [values] [default]:", "not YAML"],
    );
    refused("nvidia", &VALUES.replacen(' ', "\u{a0}", 1), &["line 1 has a no-break space"]);
}

#[test]
fn a_file_that_expands_without_end_is_refused() {
    let text = "a".repeat(50_000);
    let bomb =
        format!("a: &a |\n  b: &b {text}\n  c: [{}]\nd: [{}]", "*b,".repeat(90), "*a,".repeat(90));
    refused("nvidia", &bomb, &["limit of 64 MiB"]);
    let many = vec![flux("nvidia-device-plugin", ""); 101].join("---\n");
    refused("nvidia", &many, &["limit of 100"]);
}

#[test]
fn a_dash_reads_standard_input() {
    let rig = rig();
    put(&rig.path("values"), VALUES);
    let input = Stdio::from(std::fs::File::open(rig.path("values")).unwrap());
    let output = rig.command(&["import", "nvidia", "-"]).stdin(input).output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), import("nvidia", VALUES).stdout);
    assert!(output.status.success());
}
