use vroom_nvme::CompletionMode;

/// How to serve a drive. An explicit option is honoured or refused, and never silently changed.
#[derive(Clone, Copy, Debug, Default)]
pub struct ServeOptions {
    /// Makes the block device read-only, which the kernel enforces.
    pub read_only: bool,
    /// The number of queues. The default is one for every two CPUs, and at most four.
    pub queues: Option<usize>,
    /// How the queues wait for completions. The default is `Hybrid`, which in a server uses timers
    /// instead of interrupts.
    pub completion: Option<CompletionMode>,
}
