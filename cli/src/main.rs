//! The `vroomctl` program.

fn main() -> std::process::ExitCode {
    #[allow(unsafe_code)]
    // SAFETY: only a user who names such a fault gets it, and our buffers hold nothing but test data.
    unsafe {
        vroom::emulator::allow_stray_dma()
    };
    vroomctl::main()
}
