//! Settings that cannot be used together.

/// A combination of settings that no machine can run.
pub struct Conflict {
    /// Whether the case has this combination.
    pub holds: bool,
    /// The profile keys involved in the conflict. If a matrix varies one of them, the case is
    /// skipped instead of causing an error.
    pub keys: &'static [&'static str],
    pub cause: &'static str,
    pub fix: &'static str,
}
