//! This is the entry point of the `devplugd` binary.

fn main() -> std::process::ExitCode {
    devplugd::main()
}
