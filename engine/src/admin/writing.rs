//! What a drive needs from its admin commands before it is written to.

use crate::{Admin, Drive, Namespace, Result};

impl Drive {
    /// The same namespace, for writing as well.
    ///
    /// A real drive's serial number must be among `destroy`, unless it was given when the drive
    /// was bound. Otherwise this fails with [`ConsentNeeded`](crate::ConsentNeeded).
    pub fn writable_namespace(&self, destroy: &[String]) -> Result<Namespace> {
        let namespace = self.namespace()?;
        Admin::from(self.clone()).check_consent(Some(namespace.id()), destroy)?;
        self.in_pi_mode(self.controller.writable_namespace(self.namespace_id)?)
    }

    /// Fails if others use the drive, and keeps it from being mounted for as long as it is open.
    /// Writing does this by itself.
    pub fn claim(&self) -> Result<()> {
        Admin::from(self.clone()).claim()
    }
}
