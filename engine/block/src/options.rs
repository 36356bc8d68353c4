use vroom_nvme::CompletionMode;

/// How to serve a drive. A choice that is made is honoured or refused.
#[derive(Clone, Copy, Debug, Default)]
pub struct ServeOptions {
    /// The kernel then lets nothing write to the device.
    pub read_only: bool,
    /// Unless given, one for every two CPUs, and at most four.
    pub queues: Option<usize>,
    /// How the queues wait. Unless given, `Hybrid`, which here needs no interrupts.
    pub completion: Option<CompletionMode>,
}
