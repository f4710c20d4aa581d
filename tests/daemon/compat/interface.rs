//! These tests check that each release's flags, config keys, JSON keys and metrics all remain.
//! `tests/lab/chart` checks the chart's values.

use std::collections::BTreeSet;

use super::*;

/// Returns each command below `words`, with its flags, environment variables, defaults and choices.
fn flags(binary: &Path, words: &[&str]) -> Vec<String> {
    let mut command = std::process::Command::new(binary);
    let help = command.env_clear().args(words).arg("--help").output().unwrap().stdout;
    let help = String::from_utf8(help).unwrap();
    let (mut flag, mut all) = ("", vec![words.join(" ")]);
    for line in help.lines().map(str::trim) {
        if line.starts_with('-') {
            flag = line.split([' ', ',']).find(|word| word.starts_with("--")).unwrap_or(flag);
            all.push(format!("{words:?} {flag}"));
        }
        let notes =
            line.split('[').skip(1).filter_map(|note| note.split_once(']')?.0.split_once(": "));
        let items = notes.flat_map(|(kind, list)| list.split(", ").map(move |item| (kind, item)));
        all.extend(items.map(|(kind, item)| format!("{words:?} {flag} {kind} {item}")));
    }
    let commands = help.split_once("Commands:\n").map_or("", |(_, rest)| rest).lines();
    let commands = commands.map_while(|line| line.split_whitespace().next());
    for command in commands.filter(|name| *name != "help") {
        all.extend(flags(binary, &[words, &[command]].concat()));
    }
    all
}

#[test]
#[ignore = "make compat"]
fn every_command_flag_and_variable_remains_with_its_default() {
    each_release(|release| {
        let old = flags(&release.binary(), &[]);
        assert!(old.iter().any(|flag| flag.ends_with("--state-dir default /var/lib/devplugd")));
        expect_kept("the command line", &old, &flags(CURRENT.as_ref(), &[]));
    });
}

/// Replaces each `$ref` with its definition. A definition is named by a digest of its contents, so
/// its name changes whenever a description in it is reworded.
fn inline_definitions(mut schema: Value) -> Value {
    fn inline(value: &mut Value, definitions: &Value) {
        if let Some(reference) = value["$ref"].as_str() {
            *value = definitions[reference.strip_prefix("#/definitions/").unwrap()].clone();
        }
        match value {
            Value::Object(map) => map.values_mut().for_each(|one| inline(one, definitions)),
            Value::Array(items) => items.iter_mut().for_each(|one| inline(one, definitions)),
            _ => {}
        }
    }
    let definitions = schema.as_object_mut().unwrap().remove("definitions").unwrap();
    inline(&mut schema, &definitions);
    schema
}

#[test]
#[ignore = "make compat"]
fn every_config_key_remains_and_the_releases_own_configs_give_the_same_resources() {
    each_release(|release| {
        let rig = rig_with_vfs("");
        let run = |args: &[&str]| {
            let outcome =
                |binary: &Path| serde_json::from_str(&rig.run_of(binary, args).stdout).unwrap();
            [&release.binary(), Path::new(CURRENT)].map::<_, Value>(outcome)
        };
        let [old, new] = run(&["schema"]).map(inline_definitions);
        let mut keys = leaves(&old);
        // A limit that has risen refuses no config that worked.
        let has_risen = |path: &str, limit: &Value| {
            path.ends_with("/maximum") && new.pointer(path).and_then(Value::as_u64) > limit.as_u64()
        };
        keys.retain(|(path, leaf)| !path.ends_with("/description") && !has_risen(path, leaf));
        expect_kept("the schema", &keys, &leaves(&new));

        let files = |dir: &str| {
            let all = fs::read_dir(release.path(dir)).unwrap();
            all.map(|file| fs::read_to_string(file.unwrap().path()).unwrap())
        };
        let examples = files("docs").flat_map(|page| {
            let blocks = page.split("```toml\n").skip(1);
            Vec::from_iter(blocks.map(|rest| rest.split("```").next().unwrap().to_owned()))
        });
        let verdicts = files("deploy/samples").chain(examples).map(|config| {
            rig.config(&config);
            run(&["check", "--json"])
        });
        let valid = Vec::from_iter(verdicts.filter(|[old, _]| old["valid"] == true));
        assert!(valid.len() > 10);
        for [old, new] in &valid {
            expect_kept("check", &leaves(old), &leaves(new));
        }
    });
}

/// Returns the keys of each command's JSON with their types, and the metrics with their types and
/// labels.
fn outputs(node: &Node, binary: &Path) -> Vec<String> {
    // Every release loads a library of ABI 1.0.
    let library = node.rig.compile("libuio.so", &["tests/abi/1.0/uio.c"]);
    let (faulty, cordoned) = (FakeNvml::uuid(0), FakeNvml::uuid(1));
    let commands: [&[&str]; 12] = [
        &["status"],
        &["check"],
        &["devices"],
        &["topology"],
        &["doctor"],
        &["explain", GPUS],
        &["explain", &cordoned],
        &["explain", "default/first"],
        &["explain", OTHER_TWIN, SERIAL],
        &["verify", library.to_str().unwrap(), "--scans=2"],
        &["cordon", &cordoned, "--reason=fan"],
        &["uncordon", &faulty],
    ];
    let mut all = BTreeSet::new();
    for args in commands {
        let output = node.json(binary, args);
        let kinds =
            leaves(&output).into_iter().map(|(path, leaf)| (path, std::mem::discriminant(leaf)));
        all.extend(kinds.map(|(path, kind)| format!("{} {path} {kind:?}", args[0])));
    }
    for line in node.rig.run_of(binary, &["metrics"]).stdout.lines() {
        match line.split_once('{') {
            _ if line.starts_with("# TYPE") => drop(all.insert(line.to_owned())),
            Some((name, labels)) => {
                let labels = labels.split("\",").filter_map(|pair| pair.split_once("=\""));
                all.extend(labels.map(|(label, _)| format!("{name} {label}")));
            }
            None => {}
        }
    }
    all.into_iter().collect()
}

#[test]
#[ignore = "make compat"]
fn every_json_key_and_metric_remains_and_either_command_can_ask_either_daemon() {
    each_release(|release| {
        let (old, new) = (&release.binary(), Path::new(CURRENT));
        let of = |daemon: &Path, command: &Path| outputs(&Node::set_up_by(daemon), command);
        let released = of(old, old);
        assert!(released.iter().any(|key| key == "devplugd_dra_claim_info claim_namespace"));
        for (daemon, command) in [(new, new), (new, old), (old, new)] {
            expect_kept("the output", &released, &of(daemon, command));
        }
    });
}
