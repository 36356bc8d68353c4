//! What `bind` and `unbind` need of the user-space driver, which is a layer above them.

use vroom_base::Choice;
use vroom_dma::{PageSize, backend::BackendKind, pci::Function};
use vroom_error::Result;
use vroom_spec::Feature;

use crate::ports::Identity;

/// A user-space driver.
pub trait Driver: Sync {
    /// Resets a bound device, has it do DMA, and closes it again.
    fn prove_dma(
        &self,
        function: &Function,
        backend: Choice<BackendKind>,
        page_size: PageSize,
    ) -> Result<Proof>;

    /// Sets a bound drive's features to these values, and ignores failures.
    fn restore_features(&self, function: &Function, values: &[(Feature, u32)]);
}

/// What Identify has returned, which proves that DMA works.
pub struct Proof {
    /// The backend that worked.
    pub backend: BackendKind,
    /// The device's model and serial number.
    pub identity: Identity,
    /// The total size of the drive's namespaces.
    pub bytes: u64,
    /// The size of the host memory buffer that the drive asks for.
    pub host_memory_bytes: u64,
}
