use std::fmt;

/// An asynchronous event, as dword 0 of its completion (Base 2.1, section 5.1.2). `Display`
/// describes it in words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AsyncEvent(pub u32);

impl AsyncEvent {
    fn kind_and_detail(self) -> (u8, u8) {
        (self.0 as u8 & 0b111, (self.0 >> 8) as u8)
    }

    /// The log page with the event's details. The controller reports no further event of this type
    /// until that page is read.
    pub fn log_page(self) -> u8 {
        (self.0 >> 16) as u8
    }

    /// Whether the controller reports a persistent internal error, after which the host should
    /// reset it.
    pub fn asks_for_reset(self) -> bool {
        const ERROR: u8 = 0;
        const PERSISTENT_INTERNAL_ERROR: u8 = 3;
        self.kind_and_detail() == (ERROR, PERSISTENT_INTERNAL_ERROR)
    }

    /// Whether this event says that a namespace has changed.
    pub fn is_about_namespaces(self) -> bool {
        const NOTICE: u8 = 2;
        const NAMESPACE_ATTRIBUTE_CHANGED: u8 = 0;
        self.kind_and_detail() == (NOTICE, NAMESPACE_ATTRIBUTE_CHANGED)
    }
}

impl fmt::Display for AsyncEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.kind_and_detail() {
            (0, 0) => "a write to a doorbell that does not exist",
            (0, 1) => "an invalid doorbell value",
            (0, 2) => "a diagnostic failure",
            (0, 3) => "a persistent internal error",
            (0, 4) => "a transient internal error",
            (0, 5) => "a firmware image that would not load",
            (1, 0) => "degraded reliability",
            (1, 1) => "a temperature beyond a threshold",
            (1, 2) => "low spare capacity",
            (2, 0) => "a change to its namespaces",
            (2, 1) => "the activation of new firmware",
            _ => return write!(f, "the event {:#08x}", self.0),
        })
    }
}
