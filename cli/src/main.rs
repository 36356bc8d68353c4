//! The `vroomctl` program.

fn main() -> std::process::ExitCode {
    #[allow(unsafe_code)]
    // SAFETY: the emulator does stray DMA only if the user asks for such a fault, and our buffers
    // then hold nothing but test data.
    unsafe {
        vroom::emulator::allow_stray_dma()
    };
    vroomctl::main()
}
