//! Stands in for the SR-IOV network device plugin: its command line, and what it leaves behind.

use std::ffi::OsString;
use std::path::Path;

pub const COMMAND: &str = "sriovdp";
/// Flags that only that plugin has. The first two take a value.
const OWN_FLAGS: [&str; 3] = ["config-file", "resource-prefix", "use-cdi"];
/// Those of its entry script and of glog, which take a value and mean nothing here.
const LOG_FLAGS: [&str; 7] =
    ["log-dir", "log_dir", "log_backtrace_at", "logbuflevel", "stderrthreshold", "v", "vmodule"];
const LOG_SWITCHES: [&str; 2] = ["logtostderr", "alsologtostderr"];

/// Rewrites that plugin's command line as one of [`COMMAND`]. It is known by the program's name, or
/// by having that plugin's flags and none of our `commands`, since its operator sets only arguments.
pub fn adapt(args: Vec<OsString>, commands: &[&str]) -> Vec<OsString> {
    let Some((program, rest)) = args.split_first() else { return args };
    let is_named = Path::new(program)
        .file_name()
        .is_some_and(|name| name == COMMAND || name == "entrypoint.sh");
    let command = rest.iter().position(|arg| commands.iter().any(|command| arg == command));
    // A path or a log directory may be named like a command.
    let command = command.filter(|at| {
        *at == 0
            || !flag(&rest[at - 1]).is_some_and(|(name, value)| {
                value.is_none() && (LOG_FLAGS.contains(&name) || OWN_FLAGS[..2].contains(&name))
            })
    });
    match command {
        Some(at) if rest[at] == COMMAND => {
            translate(program, [&rest[..at], &rest[at + 1..]].concat())
        }
        None if is_named || rest.iter().filter_map(flag).any(is_of_their_script) => {
            translate(program, rest.to_vec())
        }
        _ => args,
    }
}

/// The name and the value of `--name=value`. Go takes one dash too.
fn flag(arg: &OsString) -> Option<(&str, Option<&str>)> {
    let text = arg.to_str()?.strip_prefix('-')?.trim_start_matches('-');
    Some(text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value))))
}

/// glog's flags do not count: `devplugd -v` is a slip, and must not start a daemon.
fn is_of_their_script((name, value): (&str, Option<&str>)) -> bool {
    OWN_FLAGS.contains(&name) || (name.starts_with("log-") && is_for_their_log(name, value))
}

fn is_for_their_log(name: &str, value: Option<&str>) -> bool {
    let is_number = |level: &str| level.bytes().all(|byte| byte.is_ascii_digit());
    LOG_FLAGS.contains(&name)
        || LOG_SWITCHES.contains(&name)
        || (name == "log-level" && value.is_some_and(is_number))
}

fn translate(program: &OsString, theirs: Vec<OsString>) -> Vec<OsString> {
    let mut ours = vec![program.clone(), COMMAND.into()];
    let mut theirs = theirs.into_iter();
    while let Some(arg) = theirs.next() {
        match flag(&arg) {
            Some((name, None)) if LOG_FLAGS.contains(&name) => drop(theirs.next()),
            Some((name, value)) if is_for_their_log(name, value) => {}
            // To its entry script an empty value is none.
            Some((name, Some(""))) if OWN_FLAGS.contains(&name) => {}
            Some((name, Some(value))) if OWN_FLAGS.contains(&name) => {
                ours.push(format!("--{name}={value}").into())
            }
            Some((name, None)) if OWN_FLAGS.contains(&name) => {
                ours.push(format!("--{name}").into())
            }
            _ => ours.push(arg),
        }
    }
    ours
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
