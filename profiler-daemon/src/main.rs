//! The `profilerd` command.

fn main() -> std::process::ExitCode {
    profiler_daemon::main()
}
