use std::fs;
use std::os::unix::fs::symlink;

use super::*;

fn team(name: &str, index: u32) -> String {
    sriov(&entry(name, "sriov", &format!("match.vf_index = {index}")))
}

fn flag(rig: &Rig) -> String {
    format!("--config={}", rig.path("conf.d").display())
}

#[test]
fn the_files_count_in_the_order_of_their_names_however_they_were_saved() {
    let rig = rig_with_vfs("");
    let windows = "\u{feff}".to_owned() + &team(SHARED, 1).trim_end().replace('\n', "\r\n");
    put(
        &rig.path("conf.d/10 first.toml"),
        Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes)),
    );
    put(
        &rig.path("conf.d/20.toml"),
        format!(
            "version = 1\nbackend.sriov.grace = \"1s\"\n[resource]\nname = \"{VFS}\"\nbackend = \"sriov\""
        ),
    );
    put(&rig.path("conf.d/15-empty.toml"), "");
    for ignored in
        [".20.toml.swp", ".#20.toml", "old.toml/a.toml", "20.toml~", "20.toml.bak", "README.md"]
    {
        put(&rig.path("conf.d").join(ignored), "not TOML");
    }
    let devices = rig.json(&["devices", &flag(&rig)]);
    assert_eq!(
        (ids(&devices, SHARED), ids(&devices, VFS)),
        (vec![SECOND.into()], vec![FIRST.into()])
    );
    let entries = &rig.json(&["explain", "--scan", FIRST, &flag(&rig)])["devices"][0]["entries"];
    assert_eq!(
        (&entries[1]["name_in_directory"], &entries[1]["line"]),
        (&json!("20.toml"), &json!(4))
    );
}

#[test]
fn an_error_names_its_file_and_its_line() {
    let rig = rig_with_vfs("");
    fs::create_dir(rig.path("conf.d")).unwrap();
    assert!(refusal(&rig, &[&flag(&rig)]).contains("has no `*.toml` file"));
    put(&rig.path("conf.d/a.toml"), team(VFS, 0));
    put(&rig.path("conf.d/c.toml"), "");
    for (text, expected) in [
        ("\n[[resource]]\nnmae = 1", "b.toml:3:1"),
        ("a = [1,", "b.toml:1:"),
        ("[backend.sriov]\ndamping = \"1s\"", "a.toml gives `damping` another value"),
        ("# \u{c}# c.toml", "form feed"),
    ] {
        put(&rig.path("conf.d/b.toml"), text);
        let error = refusal(&rig, &[&flag(&rig)]);
        assert!(error.contains(expected) && error.contains("conf.d/b.toml"), "{error}");
    }
}

#[test]
fn a_bad_file_keeps_its_last_good_version_and_blocks_no_other_files_change() {
    let rig = rig_with_vfs("");
    // The files are laid out as in a ConfigMap's volume.
    let swap = |version: &str, files: &[(&str, &str)]| {
        files
            .iter()
            .for_each(|(name, text)| put(&rig.path(format!("conf.d/{version}/{name}")), text));
        symlink(version, rig.path("conf.d/..data_tmp")).unwrap();
        fs::rename(rig.path("conf.d/..data_tmp"), rig.path("conf.d/..data")).unwrap();
        files.iter().for_each(|(name, _)| {
            drop(symlink(format!("..data/{name}"), rig.path("conf.d").join(name)))
        });
    };
    swap("..1", &[("a.toml", &team(VFS, 0))]);
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon_with(&[&flag(&rig)]));
    kubelet.expect(VFS, FIRST);

    swap("..2", &[("a.toml", "[[resource"), ("b.toml", &team(SHARED, 1)), ("c.toml", "typo = 1")]);
    kubelet.expect(SHARED, SECOND);
    assert_eq!((kubelet.seen(VFS).summary().as_str(), kubelet.seen(VFS).lists), (FIRST, 1));
    assert!(rig.run(&["status"]).stdout.contains("a.toml, line 1: "));

    // A file that cannot be read, and one that conflicts with a file that is unchanged.
    let good = [
        ("a.toml", &*team(VFS, 0)),
        ("b.toml", &team(SHARED, 0).replace("index = 0", "index = 9")),
    ];
    swap("..4", &[&good[..], &[("0.toml", "backend.sriov.damping = \"1s\"")]].concat());
    kubelet.expect(SHARED, "");
    assert!(rig.run(&["status"]).stdout.contains("c.toml, cannot read the config"));
    fs::remove_file(rig.path("conf.d/0.toml")).unwrap();

    swap("..3", &[("a.toml", &team(VFS, 0)), ("b.toml", &team(SHARED, 1)), ("c.toml", "")]);
    eventually_eq(json!(null), || status(&rig)["config"]["refused"].clone());
    fs::remove_file(rig.path("conf.d/b.toml")).unwrap();
    eventually_eq(0, || kubelet.seen(SHARED).streams);
}
