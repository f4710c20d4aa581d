use super::*;

/// Returns a function that tells whether the schema accepts a config.
fn validator(rig: &Rig, args: &[&str]) -> impl Fn(&str) -> bool + use<> {
    let mut command = rig.command(&[&["schema"], args].concat());
    let schema = command.env_remove("DEVPLUGD_CONFIG").output().unwrap().stdout;
    let validator = jsonschema::validator_for(&serde_json::from_slice(&schema).unwrap()).unwrap();
    move |config| validator.is_valid(&toml::from_str::<Value>(config).unwrap())
}

#[test]
fn the_files_in_the_checkout_are_what_the_code_makes() {
    for (args, file) in [
        (&["schema"][..], "deploy/config.schema.json"),
        (&["schema", "--markdown"], "docs/config-reference.md"),
    ] {
        let made = rig().command(args).env_remove("DEVPLUGD_CONFIG").output().unwrap().stdout;
        assert!(made == docs::page(file).as_bytes(), "{file} is out of date: run `make generate`");
    }
}

#[test]
fn it_accepts_every_example_and_sample() {
    let accepts = validator(&rig(), &[]);
    for config in docs::examples().iter().chain(&docs::samples()) {
        assert!(accepts(config), "{config}");
    }
}

#[test]
fn it_agrees_with_check_on_keys_and_types() {
    let (rig, accepts) = (rig(), validator(&rig(), &[]));
    let resource = |backend: &str, rest: &str| {
        format!("[backend.{backend}]\n{}", entry("a.com/a", backend, rest))
    };
    for (config, is_valid) in [
        ("[backend.nvidia]\nignore_xids = 13\ngrace = \"1s\"".to_owned(), true),
        ("[backend.nvidia]\ndriver_rot = \"/\"".to_owned(), false),
        ("[backend.nvidia]\ndriver_root = \"relative\"".to_owned(), false),
        ("[backend.acme]".to_owned(), false),
        ("version = 2\n[backend.udev]".to_owned(), false),
        ("[backend.udev]\n[metrics]".to_owned(), false),
        (resource("udev", ""), false),
        (resource("udev", "match = { property.ID_BUS = \"usb\", \"property.A\" = 1 }"), true),
        (resource("sriov", "match = [{ vendor = 8086, kind = \"v*\" }, { rdma = true }]"), true),
        (resource("sriov", "match.kind = \"vff\""), false),
        (resource("sriov", "match.model = \"A100\""), false),
        (resource("sriov", "match = {}"), false),
        (resource("sriov", "ignore = \"link\""), true),
        (resource("sriov", "ignore = [\"xid\"]"), false),
        (resource("sriov", "options.gds = true"), false),
        (resource("nvidia", "options.hand_over = [\"nodes\"]\nplacement = \"pack\""), true),
        (resource("nvidia", "replicas = 0"), false),
        (resource("nvidia", "mounts = [{ container_path = \"/a\" }]"), false),
    ] {
        let is_checked = rig.config(&config).run(&["check"]).status == 0;
        assert_eq!((accepts(&config), is_checked), (is_valid, is_valid), "{config}");
    }
}

#[test]
fn a_config_that_is_named_adds_its_libraries() {
    let rig = rig();
    rig.rust_library("libuio.so", "example");
    let table = format!("[backend.uio]\nlibrary = {:?}\n", rig.path("libuio.so"));
    let flag = rig.other_config("uio.toml", &table);
    let (plain, informed) = (validator(&rig, &[]), validator(&rig, &[&flag]));
    let verdicts = |rest: &str| {
        [&plain, &informed]
            .map(|accepts| accepts(&(table.clone() + &entry("a.com/a", "uio", rest))))
    };
    assert_eq!(
        [verdicts("options.reset = false"), verdicts("options.rest = false")],
        [[true, true], [true, false]]
    );
}
