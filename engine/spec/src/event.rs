use std::fmt;

/// Something that a controller reported by itself. It displays in words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AsyncEvent(pub u32);

impl AsyncEvent {
    fn kind_and_detail(self) -> (u8, u8) {
        (self.0 as u8 & 0b111, (self.0 >> 8) as u8)
    }

    /// The log page that tells more. Until it is read, no further event of this kind comes.
    pub fn log_page(self) -> u8 {
        (self.0 >> 16) as u8
    }

    /// Whether it is the notice that a namespace has changed.
    pub fn is_about_namespaces(self) -> bool {
        self.kind_and_detail() == (2, 0)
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
