//! The `destroy` option, without which a job may not write to a real drive.

use vroom::{Error, PciAddress, units::printable};

use crate::{Result, abi::ThreadData, device::Device};

/// Makes the devices' namespaces writable. A real drive must be listed in the job's `destroy`
/// option.
pub fn unlock(td: ThreadData, devices: &mut [Device]) -> Result<()> {
    let serials: Vec<_> =
        devices.iter().filter_map(|device| device.drive.consent_token()).collect();
    let list = td.engine_option(c"destroy").unwrap_or_default();
    let named = split(&list, &serials);
    // A `destroy` list in `[global]` may also name other jobs' drives. But if the list names none
    // of this job's drives, the user has probably given the wrong drive.
    if !named.is_empty()
        && !serials.is_empty()
        && !serials.iter().any(|serial| named.contains(serial))
    {
        return Err(format!(
            "the job has destroy={}, but the serial here is {}\n  \
             fix: check with `vroomctl list` that you named the drive you mean",
            printable(&list),
            serials.join(" or ")
        )
        .into());
    }
    for device in devices {
        device.namespace =
            device.drive.writable_namespace(&named).map_err(|error| match error {
                Error::ConsentNeeded(needed) => format!(
                    "{}\n  fix: if that is the right drive, add destroy=SERIAL",
                    needed.summary()
                ),
                other => other.to_string(),
            })?;
    }
    Ok(())
}

/// Splits a list of serial numbers at commas and colons. An entry is not split at its colons if it
/// is one of `serials`, or if it is a PCI address. Users give the PCI address of a drive whose
/// serial number is blank.
fn split(list: &str, serials: &[String]) -> Vec<String> {
    let names = list.split(',').map(str::trim).flat_map(|part| {
        let is_whole =
            part.parse::<PciAddress>().is_ok() || serials.iter().any(|serial| serial == part);
        part.split(move |character| character == ':' && !is_whole)
    });
    names.map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colons_separate_serial_numbers_but_do_not_cut_one() {
        assert_eq!(split("A:B, C,", &[]), ["A", "B", "C"]);
        assert_eq!(split("0000:01:00.0,A:B", &[]), ["0000:01:00.0", "A", "B"]);
        assert_eq!(split("A:B,C", &["A:B".into()]), ["A:B", "C"]);
    }
}
