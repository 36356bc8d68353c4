/// Why an emulator could not be made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The settings are invalid: no controller could have them.
    #[error("{0}")]
    Config(String),
    /// The image file cannot be used, and was left as it is.
    #[error("{0}")]
    Image(String),
}
