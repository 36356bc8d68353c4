//! Reporting and changing the zones of the selected namespace.

use std::time::Duration;

use super::Admin;
use crate::{
    Data, Error, Lba, NamespaceInfo, Rejection, Result, Zone, ZoneAction, spec::zones::ZoneFormat,
};

/// A drive may erase or pad every zone before it answers.
const ALL_ZONES_TIMEOUT: Duration = Duration::from_secs(3600);

impl Admin {
    /// The selected namespace with its zones, unless it has none.
    pub fn zoned_namespace(&self) -> Result<(&NamespaceInfo, ZoneFormat)> {
        let info = self.namespace()?;
        let why = info.unsupported.as_deref().unwrap_or("it is not zoned");
        let refusal =
            || Error::Unsupported(format!("namespace {} has no zones to use: {why}", info.id));
        Ok((info, info.zones.ok_or_else(refusal)?))
    }

    /// Up to `count` zones, from the one that holds block `from`.
    pub fn zones(&self, from: Lba, count: usize) -> Result<Vec<Zone>> {
        let (info, format) = self.zoned_namespace()?;
        let first = format.start_of(inside(info, from)?);
        let left = (info.identity.blocks() - first) / format.zone_blocks;
        let (count, mut zones) = (left.min(count as u64) as usize, Vec::new());
        while zones.len() < count {
            self.stop.check()?;
            let fitting = (count - zones.len()).min(self.max_data_bytes() / Zone::BYTES - 1);
            let mut report = vec![0; Zone::BYTES * (1 + fitting)];
            let start = first + zones.len() as u64 * format.zone_blocks;
            let command = Zone::report_command(start, report.len()).on(info.id);
            self.run_io(&command, Data::FromDrive(&mut report), None)?;
            let more = Zone::parse_report(&report, start, &format).filter(|it| !it.is_empty());
            let absurd = || {
                Error::Protocol(format!("its report of the zones from block {start} is impossible"))
            };
            zones.extend(more.ok_or_else(absurd)?);
        }
        Ok(zones)
    }

    /// Changes the zone that starts at block `zone` or, without one, every zone that the action
    /// applies to. This falls under the rule for writing.
    pub fn manage_zones(
        &self,
        action: ZoneAction,
        zone: Option<Lba>,
        destroy: &[String],
    ) -> Result<()> {
        let (info, ZoneFormat { zone_blocks, .. }) = self.zoned_namespace()?;
        if let Some(lba) = zone
            && !inside(info, lba)?.is_multiple_of(zone_blocks)
        {
            return Err(Rejection::NotAZone { lba, zone_blocks }.into());
        }
        self.check_consent(Some(info.id), destroy)?;
        let timeout = zone.is_none().then_some(ALL_ZONES_TIMEOUT);
        match self.run_io(&action.command(zone).on(info.id), Data::None, timeout) {
            Err(Error::Command { status, .. }) => {
                let which =
                    zone.map_or("all zones".into(), |lba| format!("the zone at block {lba}"));
                Err(Error::Command { what: format!("{} of {which}", action.name()), status })
            }
            outcome => outcome.map(drop),
        }
    }
}

fn inside(info: &NamespaceInfo, lba: Lba) -> Result<Lba> {
    match info.identity.blocks() {
        end if lba < end => Ok(lba),
        end => Err(Error::invalid(
            format!("block {lba} lies past the end"),
            format!("stay within the namespace's {end} blocks"),
        )),
    }
}
