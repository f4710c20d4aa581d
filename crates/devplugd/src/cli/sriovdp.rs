//! This module accepts the command line of the SR-IOV network device plugin, so that devplugd can
//! replace that plugin's image.

use std::ffi::OsString;
use std::path::Path;

pub const COMMAND: &str = "sriovdp";
/// These flags belong to the SR-IOV plugin alone. The first two take a value.
const PLUGIN_FLAGS: [&str; 3] = ["config-file", "resource-prefix", "use-cdi"];
/// These logging flags of the plugin's entry script and of glog take a value, and are ignored.
const LOG_FLAGS: [&str; 7] =
    ["log-dir", "log_dir", "log_backtrace_at", "logbuflevel", "stderrthreshold", "v", "vmodule"];
/// These logging flags of glog take no value, and are ignored.
const LOG_SWITCHES: [&str; 2] = ["logtostderr", "alsologtostderr"];

/// Rewrites the SR-IOV plugin's command line to use [`COMMAND`], and returns any other unchanged.
///
/// Such a command line is recognised by the program's name, or by having the plugin's flags and
/// none of devplugd's `commands`. The second way is needed because the SR-IOV operator sets only
/// the arguments.
pub fn adapt(args: Vec<OsString>, commands: &[&str]) -> Vec<OsString> {
    let Some((program, rest)) = args.split_first() else { return args };
    let is_named = Path::new(program)
        .file_name()
        .is_some_and(|name| name == COMMAND || name == "entrypoint.sh");
    let command = rest.iter().position(|arg| commands.iter().any(|command| arg == command));
    // A flag's value, such as a path or a log directory, may be spelled like a command.
    let command = command.filter(|at| {
        *at == 0
            || !flag(&rest[at - 1]).is_some_and(|(name, value)| {
                value.is_none() && (LOG_FLAGS.contains(&name) || PLUGIN_FLAGS[..2].contains(&name))
            })
    });
    match command {
        Some(at) if rest[at] == COMMAND => {
            translate(program, [&rest[..at], &rest[at + 1..]].concat())
        }
        None if is_named || rest.iter().filter_map(flag).any(is_entry_script_flag) => {
            translate(program, rest.to_vec())
        }
        _ => args,
    }
}

/// Splits `--name=value` into its name and its value. Go programs accept a single dash too.
fn flag(arg: &OsString) -> Option<(&str, Option<&str>)> {
    let text = arg.to_str()?.strip_prefix('-')?.trim_start_matches('-');
    Some(text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value))))
}

/// Returns whether the plugin's entry script takes this flag. glog's flags do not count, because
/// `devplugd -v` is a mistake and must not start a daemon.
fn is_entry_script_flag((name, value): (&str, Option<&str>)) -> bool {
    PLUGIN_FLAGS.contains(&name) || (name.starts_with("log-") && is_plugin_log_flag(name, value))
}

fn is_plugin_log_flag(name: &str, value: Option<&str>) -> bool {
    let is_number = |level: &str| level.bytes().all(|byte| byte.is_ascii_digit());
    LOG_FLAGS.contains(&name)
        || LOG_SWITCHES.contains(&name)
        || (name == "log-level" && value.is_some_and(is_number))
}

fn translate(program: &OsString, plugin_args: Vec<OsString>) -> Vec<OsString> {
    let mut translated = vec![program.clone(), COMMAND.into()];
    let mut plugin_args = plugin_args.into_iter();
    while let Some(arg) = plugin_args.next() {
        match flag(&arg) {
            Some((name, None)) if LOG_FLAGS.contains(&name) => drop(plugin_args.next()),
            Some((name, value)) if is_plugin_log_flag(name, value) => {}
            // The plugin's entry script treats an empty value as no value.
            Some((name, Some(""))) if PLUGIN_FLAGS.contains(&name) => {}
            Some((name, Some(value))) if PLUGIN_FLAGS.contains(&name) => {
                translated.push(format!("--{name}={value}").into())
            }
            Some((name, None)) if PLUGIN_FLAGS.contains(&name) => {
                translated.push(format!("--{name}").into())
            }
            _ => translated.push(arg),
        }
    }
    translated
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_other_plugins_command_lines_are_rewritten() {
        for (given, read) in [
            (
                "devplugd --log-level=10 --resource-prefix=a.io --config-file=/f --use-cdi",
                "devplugd sriovdp --resource-prefix=a.io --config-file=/f --use-cdi",
            ),
            ("devplugd --log-dir=sriovdp --log-level=10", "devplugd sriovdp"),
            ("devplugd --log-dir sriovdp -config-file run", "devplugd sriovdp --config-file run"),
            ("/entrypoint.sh", "/entrypoint.sh sriovdp"),
            ("/usr/bin/sriovdp -v 10 -logtostderr --resource-prefix=", "/usr/bin/sriovdp sriovdp"),
            (
                "devplugd sriovdp --log-level=debug --log-level=",
                "devplugd sriovdp --log-level=debug",
            ),
            ("devplugd import sriov f --use-cdi", "devplugd import sriov f --use-cdi"),
            ("devplugd --log-level=debug run", "devplugd --log-level=debug run"),
            ("devplugd -v", "devplugd -v"),
        ] {
            let args = given.split(' ').map(OsString::from).collect();
            assert_eq!(adapt(args, &["run", "import", COMMAND]), Vec::from_iter(read.split(' ')));
        }
    }
}
