//! Getting and setting features.

use super::{Admin, Data, Path, require};
use crate::{
    Error, Result,
    spec::{Feature, PAGE_BYTES, command::Command},
};

const SAVE: u32 = 1 << 31;

/// Which of a feature's values to get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Select {
    /// The one in force.
    Current,
    /// The maker's.
    Default,
    /// The one that it has after a reset.
    Saved,
}

impl Admin {
    fn feature_command(&self, feature: Feature, command: Command) -> Result<Command> {
        let identity = &self.inventory().controller;
        require(
            feature != Feature::WRITE_CACHE || identity.has_volatile_write_cache(),
            "a volatile write cache",
        )?;
        // Some drives refuse a namespace for a feature of the whole controller.
        let is_per_namespace = matches!(feature.0, 0x03 | 0x05 | 0x82..=0x84);
        Ok(command.on(if is_per_namespace { self.namespace()?.id } else { 0 }))
    }

    /// Sets a profile's features until the next reset. A drive without a write cache has it off.
    pub fn apply_features(&self, features: &[(Feature, u32)]) -> Result<()> {
        let has_cache = self.inventory().controller.has_volatile_write_cache();
        let needed =
            features.iter().filter(|&&setting| has_cache || setting != (Feature::WRITE_CACHE, 0));
        needed
            .into_iter()
            .try_for_each(|&(feature, value)| self.set_feature(feature, value, false, &[]))
    }

    /// Dword 0 of Get Features.
    pub fn feature(&self, feature: Feature, select: Select) -> Result<u32> {
        let can_select = self.inventory().controller.can_save_features();
        require(select == Select::Current || can_select, "default and saved values of features")?;
        let command =
            Command::new("Get Features", 0x0a, (select as u32) << 8 | u32::from(feature.0), 0);
        let command = self.feature_command(feature, command)?;
        // Some features come with a data structure, asked for or not.
        let mut page = [0; PAGE_BYTES];
        let has_name = Feature::NAMED.iter().any(|(named, _)| *named == feature);
        let data = if has_name { Data::None } else { Data::FromDrive(&mut page) };
        self.with(|transport| transport.execute(&command, data, None))
    }

    /// Sets a feature to dword 11 of Set Features. Unless saved, that lasts until the drive is reset
    /// by someone else, as closing it does. A feature that is not [harmless](Feature::is_harmless)
    /// falls under the rule for writing.
    pub fn set_feature(
        &self,
        feature: Feature,
        value: u32,
        save: bool,
        destroy: &[String],
    ) -> Result<()> {
        require(!save || self.inventory().controller.can_save_features(), "saving features")?;
        if matches!(feature.0, 0x03 | 0x0c..=0x0e | 0x13 | 0x16 | 0x81) {
            let cause = format!("{feature} takes a data structure or memory, not only a value");
            return Err(Error::invalid(cause, "use passthru admin"));
        }
        let states = self.inventory().controller.power_states().count();
        if feature == Feature::POWER_STATE && value as usize & 0x1f >= states {
            return Err(Error::invalid(
                "the drive has no such power state",
                format!("use 0 to {}", states - 1),
            ));
        }
        let mut command = self.feature_command(feature, Command::set_feature(feature.0, value))?;
        command.dwords[0] |= if save { SAVE } else { 0 };
        if !feature.is_harmless() {
            self.check_consent(None, destroy)?;
            command.may_move_data = true;
        }
        match &self.0 {
            Path::Own(drive) if !save && feature != Feature::QUEUE_COUNT => {
                drive.controller.set_feature(command)
            }
            _ => self.with(|transport| transport.run(&command)),
        }
        .map(drop)
    }
}
