/// Why an emulator could not be made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The settings describe no possible controller.
    #[error("{0}")]
    Config(String),
    /// The image file cannot be used, and was left as it is.
    #[error("{0}")]
    Image(String),
}
