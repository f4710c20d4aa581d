//! This module groups the commands in `--help` by what a person wants to do, which clap cannot do.

use clap::Command;

const GROUPS: [(&str, &[&str]); 6] = [
    ("Write a config", &["init", "check", "devices", "import", "schema"]),
    (
        "Run the daemon",
        &[
            "run",
            "sriovdp",
            #[cfg(feature = "nvidia")]
            "mps",
            "probe",
            "copy-libraries",
            "clean",
        ],
    ),
    ("Look at a node", &["status", "explain", "topology", "labels", "doctor", "metrics"]),
    ("Take a device out of service", &["cordon", "uncordon"]),
    ("Develop a backend", &["verify"]),
    ("Set up a shell", &["completions"]),
];

pub(super) fn with_grouped_commands(command: Command) -> Command {
    let (header, literal) = (command.get_styles().get_header(), command.get_styles().get_literal());
    let width =
        GROUPS.iter().flat_map(|(_, names)| *names).map(|name| name.len()).max().unwrap_or(0);
    let mut list = format!("{header}Commands:{header:#}\n");
    for (purpose, names) in GROUPS {
        list += &format!("  {header}{purpose}:{header:#}\n");
        for subcommand in names.iter().filter_map(|name| command.find_subcommand(name)) {
            let (name, about) = (subcommand.get_name(), subcommand.get_about().unwrap_or_default());
            list += &format!("    {literal}{name:width$}{literal:#}  {about}\n");
        }
    }
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{list}\n{header}Options:{header:#}\n{{options}}\n\n\
         Run `devplugd help COMMAND` for a command's own options."
    );
    command.help_template(template)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::commands::Cli;

    #[test]
    fn each_visible_command_is_in_exactly_one_group() {
        let definition = Cli::command();
        let visible = definition.get_subcommands().filter(|command| !command.is_hide_set());
        let mut visible = Vec::from_iter(visible.map(Command::get_name));
        let mut grouped = GROUPS.map(|(_, names)| names).concat();
        visible.sort();
        grouped.sort();
        assert_eq!(grouped, visible);
    }
}
