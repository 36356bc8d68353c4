//! A log of the commands whose effect a reset undoes. They are sent again after each reset.

use vroom_error::{Error, Result};
use vroom_spec::{
    Feature, Status,
    command::{Command, SAVE_FEATURE},
};

use super::admin_queue::AdminQueue;
use crate::{inventory::Inventory, transport::Data};

/// The commands to replay, each with its data, oldest first.
#[derive(Default)]
pub struct ReplayLog(Vec<(Command, Vec<u8>)>);

impl ReplayLog {
    /// Adds a command that has succeeded.
    pub fn remember(&mut self, setting: Command, data: &[u8]) {
        match setting.feature_to_set() {
            // Replaying a timestamp would set the drive's clock back.
            Some(Feature::TIMESTAMP) => {}
            // The drive restores a saved value by itself after a reset. Replaying an older command
            // for the same feature would overwrite that value.
            Some(feature) if setting.dwords[0] & SAVE_FEATURE != 0 => {
                let attribute = |command: &Command| {
                    (
                        command.feature_to_set(),
                        command.namespace_id,
                        feature.selector(command.dwords[1]),
                    )
                };
                self.0.retain(|(older, _)| attribute(older) != attribute(&setting));
            }
            _ => self.0.push((setting, data.to_vec())),
        }
    }

    /// Removes from the log every reference to a namespace that is not in `inventory`. The drive
    /// would refuse a command for a deleted namespace, or apply it to a new namespace with the same
    /// ID.
    pub fn fit_to(&mut self, inventory: &Inventory) {
        self.keep_for(|id| inventory.namespaces.iter().any(|info| info.id == id));
    }

    fn keep_for(&mut self, is_active: impl Fn(u32) -> bool) {
        self.0.retain_mut(|(setting, _)| {
            if matches!(setting.namespace_id, 0 | u32::MAX) || is_active(setting.namespace_id) {
                return true;
            }
            // A controller-wide feature stays in effect after the namespace named in its command is
            // deleted. So keep such a command, without the namespace ID.
            setting.namespace_id = 0;
            setting
                .feature_to_set()
                .is_some_and(|feature| !feature.is_per_namespace() && !feature.is_vendor_specific())
        });
    }

    /// Sends settings to the drive again. With a `vector`, it sends the settings that need a queue
    /// with that interrupt vector. With `None`, it sends the settings that need no queue. It
    /// removes the settings that the drive refuses from the log, and returns them.
    pub async fn replay(
        &mut self,
        admin: &mut AdminQueue,
        vector: Option<u16>,
    ) -> Result<Vec<(Command, Status)>> {
        let mut refused = Vec::new();
        let mut index = 0;
        while let Some((setting, data)) = self.0.get(index) {
            if needed_vector(setting) == vector {
                match admin.submit(setting, Data::to_drive(data), None).await {
                    Err(Error::Command { status, .. }) if !protects_data(setting) => {
                        refused.push((self.0.remove(index).0, status));
                        continue;
                    }
                    outcome => outcome?,
                };
            }
            index += 1;
        }
        Ok(refused)
    }
}

/// The interrupt vector that an I/O queue must have before `setting` can be sent, if any. A drive
/// accepts an Interrupt Vector Configuration only once a queue has that vector. Vector 0 needs no
/// I/O queue, because it is the admin queue's.
fn needed_vector(setting: &Command) -> Option<u16> {
    let vector = setting.dwords[1] as u16;
    (setting.feature_to_set() == Some(Feature::INTERRUPT_VECTOR) && vector != 0).then_some(vector)
}

/// Whether I/O must not go on without this setting. A program that has turned the write cache off,
/// for example, sends no flushes.
fn protects_data(setting: &Command) -> bool {
    matches!(setting.feature_to_set(), Some(Feature::WRITE_CACHE | Feature::WRITE_PROTECTION))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_namespaces_own_features_go_with_it() {
        const ERROR_RECOVERY: u8 = 0x05;
        let mut settings = ReplayLog::default();
        for (feature, id) in [(ERROR_RECOVERY, 1), (ERROR_RECOVERY, 2), (Feature::WRITE_CACHE.0, 2)]
        {
            settings.remember(Command::set_feature(feature, 0).on(id), &[]);
        }
        settings.keep_for(|id| id == 1);
        let left =
            settings.0.iter().map(|(command, _)| (command.dwords[0] as u8, command.namespace_id));
        assert_eq!(Vec::from_iter(left), [(ERROR_RECOVERY, 1), (Feature::WRITE_CACHE.0, 0)]);
    }
}
