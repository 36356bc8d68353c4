//! Getting and setting features.

use vroom_host::kept_features::{self, Setting};
use vroom_nvme::Quirk;

use super::{Admin, Path, require};
use crate::{
    Data, Error, Result,
    spec::{Feature, PAGE_BYTES, command::Command},
};

const SAVE: u32 = 1 << 31;
const FIRST_VENDOR_FEATURE: u8 = 0xc0;

/// Which of a feature's values to get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Select {
    /// The one in force.
    Current,
    /// The vendor's default.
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

    /// Sets a profile's features until the drive is closed. Turning off a write cache that the drive
    /// does not have succeeds.
    pub fn apply_features(&self, features: &[(Feature, u32)]) -> Result<()> {
        if !features.is_empty() && self.is_held_by_kernel() {
            // They would change the drive under its other users.
            self.claim()?;
        }
        let has_cache = self.inventory().controller.has_volatile_write_cache();
        let needed =
            features.iter().filter(|&&setting| has_cache || setting != (Feature::WRITE_CACHE, 0));
        for &(feature, value) in needed {
            if feature.suits_a_profile() && !feature.is_harmless() {
                // It needs no consent as long as nobody else uses the drive.
                self.claim()?;
                self.send_setting(feature, value, false)?;
            } else {
                self.set_feature(feature, value, false, &[])?;
            }
        }
        Ok(())
    }

    /// Dword 0 of Get Features.
    pub fn feature(&self, feature: Feature, select: Select) -> Result<u32> {
        self.feature_with_data(feature, select).map(|(value, _)| value)
    }

    /// Dword 0 of Get Features and the feature's data structure, which for most features is empty.
    pub fn feature_with_data(&self, feature: Feature, select: Select) -> Result<(u32, Vec<u8>)> {
        self.get_feature(feature, select, 0)
    }

    fn get_feature(
        &self,
        feature: Feature,
        select: Select,
        dword_11: u32,
    ) -> Result<(u32, Vec<u8>)> {
        let can_select = self.inventory().controller.can_save_features();
        require(select == Select::Current || can_select, "default and saved values of features")?;
        let dword_10 = (select as u32) << 8 | u32::from(feature.0);
        let command = Command {
            has_unknown_length: feature.0 >= FIRST_VENDOR_FEATURE,
            ..self
                .feature_command(feature, Command::new("Get Features", 0x0a, dword_10, dword_11))?
        };
        // A feature that we have no name for may return a data structure, so it gets a buffer.
        let has_name = Feature::NAMED.iter().any(|(named, _)| *named == feature);
        let mut page = vec![0; if has_name { 0 } else { PAGE_BYTES }];
        let data = if has_name { Data::None } else { Data::FromDrive(&mut page) };
        let value = self.with(|transport| transport.execute(&command, data, None))?;
        let used = || page.iter().rposition(|&byte| byte != 0).map_or(0, |last| last / 4 * 4 + 4);
        page.truncate(feature.data_bytes().unwrap_or_else(used));
        Ok((value, page))
    }

    /// Sets a feature so that it outlasts this process, or refuses.
    ///
    /// Closing a bound drive resets it, and so clears every setting that is not saved in the drive.
    /// [Some features](Feature::is_kept_until_unbind) are therefore recorded, and set again at each
    /// open until `unbind`. Any other needs `save`.
    pub fn keep_feature(
        &self,
        feature: Feature,
        value: u32,
        save: bool,
        destroy: &[String],
    ) -> Result<()> {
        let Some(function) = self.function().filter(|_| !self.is_held_by_kernel()) else {
            return self.set_feature(feature, value, save, destroy);
        };
        self.check_setting(feature, value, save, destroy)?;
        if !save && !feature.is_kept_until_unbind() {
            let cause =
                format!("{feature} would be lost at once, as closing a bound drive resets it");
            return Err(Error::invalid(cause, "add --save"));
        }
        let (before, selector) = (kept_features::load(function), feature.selector(value));
        let is_same = |it: &Setting| it.id == feature.0 && feature.selector(it.value) == selector;
        let (same, mut after): (Vec<_>, Vec<_>) = before.iter().copied().partition(is_same);
        if !save {
            let original = match same.first() {
                Some(earlier) => earlier.original,
                None => self.get_feature(feature, Select::Current, selector)?.0 | selector,
            };
            after.push(Setting { id: feature.0, value, original });
        } else if same.is_empty() {
            return self.send_setting(feature, value, save);
        }
        kept_features::save(function, after)?;
        self.send_setting(feature, value, save)
            .inspect_err(|_| drop(kept_features::save(function, before)))
    }

    /// Sets the recorded features again. A failure is ignored, so that the drive can still be opened.
    pub(crate) fn set_kept_features(&self) {
        for Setting { id, value, .. } in self.function().into_iter().flat_map(kept_features::load) {
            let _ = self.set_feature(Feature(id), value, false, &[]);
        }
    }

    fn check_setting(
        &self,
        feature: Feature,
        value: u32,
        save: bool,
        destroy: &[String],
    ) -> Result<()> {
        let identity = &self.inventory().controller;
        require(!save || identity.can_save_features(), "saving features")?;
        if feature.data_bytes().is_some() {
            let cause = format!("{feature} takes a data structure or memory, not only a value");
            return Err(Error::invalid(cause, "use passthru admin"));
        }
        let deepest = identity.power_states().count() - 1;
        let state = (feature == Feature::POWER_STATE).then_some(value as usize & 0x1f);
        if state > Some(deepest) {
            let fix = format!("use 0 to {deepest}");
            return Err(Error::invalid("the drive has no such power state", fix));
        }
        let quirks = self.inventory().quirks;
        if deepest > 0 && state == Some(deepest) && quirks.fails_in_deepest_state(&identity.model())
        {
            let cause = "this model is known to drop off the bus in its deepest power state";
            return Err(Error::not_ready(cause, format!("use 0 to {}", deepest - 1)));
        }
        let is_other_sensor = value >> 16 & 0xf != 0;
        if feature == Feature::TEMPERATURE_THRESHOLD
            && (quirks.has(Quirk::FixedTemperatureThresholds)
                || is_other_sensor && quirks.has(Quirk::FixedSensorThresholds))
        {
            let cause = "this model is known to hang when that temperature threshold is changed";
            return Err(Error::not_ready(cause, "leave it as it is"));
        }
        if feature.is_harmless() { Ok(()) } else { self.check_consent(None, destroy) }
    }

    /// Sets a feature to dword 11 of Set Features. Unless saved, the setting lasts until a bound drive
    /// is closed, or the kernel resets its own. A feature that is not [harmless](Feature::is_harmless)
    /// falls under the rule for writing.
    pub fn set_feature(
        &self,
        feature: Feature,
        value: u32,
        save: bool,
        destroy: &[String],
    ) -> Result<()> {
        self.check_setting(feature, value, save, destroy)?;
        self.send_setting(feature, value, save)
    }

    fn send_setting(&self, feature: Feature, value: u32, save: bool) -> Result<()> {
        let mut command = self.feature_command(feature, Command::set_feature(feature.0, value))?;
        command.dwords[0] |= if save { SAVE } else { 0 };
        command.has_unknown_length = !feature.is_harmless();
        match &self.path {
            Path::Own(drive) if !save && feature != Feature::QUEUE_COUNT => {
                drive.controller.set_feature(command)
            }
            _ => self.with(|transport| transport.run(&command)),
        }
        .map(drop)
    }
}
