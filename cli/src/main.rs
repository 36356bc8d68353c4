//! The `vroomctl` program.

fn main() -> std::process::ExitCode {
    vroomctl::main()
}
