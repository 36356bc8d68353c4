//! The `vroomctl` program.

fn main() -> std::process::ExitCode {
    #[allow(unsafe_code)]
    // SAFETY: stray DMA happens only if the user names such a fault, and our buffers then hold
    // nothing but test data.
    unsafe {
        vroom::emulator::allow_stray_dma()
    };
    vroomctl::main()
}
