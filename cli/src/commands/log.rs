use serde::Serialize;
use vroom::{
    Error,
    spec::{ErrorEntry, FirmwareLog, SelfTestLog, SmartLog, U32, U128, celsius},
    units::{format_size, parse_number, parse_size},
};
use vroom_workload::grouped_wide as count;

use crate::{
    output::{self, Format, facts, grouped, table},
    target::{DeviceArgs, Intent},
};

const MAX_RAW_BYTES: u64 = 64 << 20;
/// A thousand blocks of 512 bytes.
const DATA_UNIT_BYTES: u128 = 512_000;

/// Show a log page, whichever driver holds the drive
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  vroomctl log smart /dev/nvme0")]
pub enum Args {
    /// Health, temperature and wear
    #[command(after_help = "Example:\n  vroomctl log smart /dev/nvme0 -o json")]
    Smart(DeviceArgs),
    /// The latest commands that failed
    #[command(after_help = "Example:\n  vroomctl log error /dev/nvme0")]
    Error(DeviceArgs),
    /// The firmware slots
    #[command(after_help = "Example:\n  vroomctl log firmware /dev/nvme0")]
    Firmware(DeviceArgs),
    /// The running self-test, and the last results
    #[command(after_help = "Example:\n  vroomctl log self-test /dev/nvme0")]
    SelfTest(DeviceArgs),
    /// Any page, as bytes
    #[command(after_help = "Example:\n  vroomctl log raw /dev/nvme0 --log-id 0xc0 --log-len 512")]
    Raw(RawArgs),
}

#[derive(clap::Args)]
pub struct RawArgs {
    #[command(flatten)]
    device: DeviceArgs,
    /// The page's ID
    #[arg(long, value_name = "ID", value_parser = parse_number::<u8>)]
    log_id: u8,
    /// How many bytes, up to 64m
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    log_len: u64,
    /// Where in the page to start
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "0")]
    lpo: u64,
    /// The log specific parameter
    #[arg(long, value_name = "N", value_parser = parse_number::<u8>, default_value = "0")]
    lsp: u8,
    /// Print the bytes themselves, and not a dump
    #[arg(long, short = 'b')]
    raw_binary: bool,
}

#[derive(Serialize)]
struct Errors {
    errors: Vec<ErrorEntry>,
}

#[derive(Serialize)]
struct RawPage {
    log_id: u8,
    offset: u64,
    data: String,
}

impl Args {
    pub fn run(self, format: Format) -> anyhow::Result<()> {
        match self {
            Self::Smart(device) => format.print(&device.admin(Intent::Read)?.smart_log()?, smart),
            Self::Error(device) => {
                format.print(&Errors { errors: device.admin(Intent::Read)?.error_log()? }, errors)
            }
            Self::Firmware(device) => {
                format.print(&device.admin(Intent::Read)?.firmware_log()?, firmware)
            }
            Self::SelfTest(device) => {
                format.print(&device.admin(Intent::Read)?.self_test_log()?, self_tests)
            }
            Self::Raw(RawArgs { device, log_id, log_len, lpo, lsp, raw_binary }) => {
                if !(4..=MAX_RAW_BYTES).contains(&log_len) {
                    return Err(Error::invalid(
                        "--log-len is out of range",
                        "ask for 4 bytes to 64m at a time",
                    )
                    .into());
                }
                let mut bytes = vec![0; log_len as usize];
                device.admin(Intent::Read)?.read_log(log_id, lsp, lpo, &mut bytes)?;
                if raw_binary && format == Format::Text {
                    return output::binary(lpo, &bytes);
                }
                format.print(&RawPage { log_id, offset: lpo, data: output::hex(&bytes) }, |_| {
                    output::hex_dump(lpo, &bytes)
                })
            }
        }
    }
}

fn traffic(units: U128, commands: U128) -> String {
    let bytes = units.get().checked_mul(DATA_UNIT_BYTES).and_then(|bytes| bytes.try_into().ok());
    let amount = bytes.map_or(format!("{} data units", count(units.get())), format_size);
    format!("{amount} in {} commands", count(commands.get()))
}

fn smart(log: &SmartLog) -> String {
    let smart = log.fields();
    let throttling = |times: U32, seconds: U32| {
        format!("{} times, {} s in all", count(times.get()), count(seconds.get()))
    };
    let sensors: Vec<_> =
        log.sensors().map(|(sensor, kelvin)| format!("{sensor}: {}", celsius(kelvin))).collect();
    let or_none = |words: String| if words.is_empty() { "none".into() } else { words };
    facts([
        ("Critical warnings (CW)", or_none(log.warnings().join("; "))),
        ("Temperature (CTEMP)", celsius(smart.temperature.get())),
        ("Sensors (TSEN)", or_none(sensors.join(", "))),
        (
            "Spare capacity (AVSP)",
            format!("{}%, warning below {}%", smart.avail_spare, smart.spare_thresh),
        ),
        ("Endurance used (PUSED)", format!("{}%", smart.percent_used)),
        ("Read (DUR, HRC)", traffic(smart.data_units_read, smart.host_read_commands)),
        ("Written (DUW, HWC)", traffic(smart.data_units_written, smart.host_write_commands)),
        (
            "Powered on (POH, CBT)",
            format!(
                "{} h, busy for {} min",
                count(smart.power_on_hours.get()),
                count(smart.controller_busy_time.get())
            ),
        ),
        (
            "Power cycles (PWRC, UPL)",
            format!(
                "{}, of which {} unsafe",
                count(smart.power_cycles.get()),
                count(smart.unsafe_shutdowns.get())
            ),
        ),
        ("Media errors (MDIE)", count(smart.media_errors.get())),
        ("Logged errors (NEILE)", count(smart.num_err_log_entries.get())),
        (
            "Too hot (WCTT, CCTT)",
            format!(
                "{} min, critically for {} min",
                count(smart.warning_temp_time.get()),
                count(smart.critical_comp_time.get())
            ),
        ),
        (
            "Throttled lightly (TMT1)",
            throttling(smart.thm_temp1_trans_count, smart.thm_temp1_total_time),
        ),
        (
            "Throttled heavily (TMT2)",
            throttling(smart.thm_temp2_trans_count, smart.thm_temp2_total_time),
        ),
    ])
}

fn errors(Errors { errors }: &Errors) -> String {
    let row = |entry: &ErrorEntry| {
        let ((namespace, lba), status) = (
            entry.place(),
            entry.status().map_or("no failure".into(), |status| status.to_string()),
        );
        let queue = Some(entry.queue_id())
            .filter(|&id| id != 0)
            .map_or("admin".into(), |id| id.to_string());
        [entry.count().to_string(), queue, namespace.to_string(), lba.to_string(), status]
    };
    let rows: Vec<_> = errors.iter().filter(|entry| entry.count() != 0).map(row).collect();
    if rows.is_empty() {
        "The log has no errors.".into()
    } else {
        table(
            ["Error (ECNT)", "Queue (SQID)", "Namespace (NSID)", "Block (LBA)", "Status (STS)"],
            rows,
        )
    }
}

fn firmware(log: &FirmwareLog) -> String {
    let row = |(slot, revision): (usize, String)| {
        let state = if slot == log.active_slot() {
            "running"
        } else if Some(slot) == log.next_slot() {
            "runs after a reset"
        } else {
            ""
        };
        [slot.to_string(), vroom::units::printable(&revision), state.into()]
    };
    table(["Slot", "Revision (FRS)", "State (AFI)"], log.slots().map(row))
}

fn self_tests(log: &SelfTestLog) -> String {
    let running = log.running().map_or("No self-test is running.".into(), |percent| {
        format!("A self-test is {percent}% done.")
    });
    let results = log.results();
    let rows = results.iter().map(|result| {
        let kind = ["", "short", "extended"].get(usize::from(result.code)).unwrap_or(&"vendor's");
        [
            kind.to_string(),
            grouped(result.power_on_hours),
            result.words(),
            result.lba.map_or(String::new(), |lba| lba.to_string()),
        ]
    });
    let history = if results.is_empty() {
        "None has run.".into()
    } else {
        table(["Test (DSTC)", "At hour (POH)", "Result (DSTR)", "Block (FLBA)"], rows)
    };
    format!("{running}\n{history}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_are_shown_with_all_128_bits() {
        let mut log = SmartLog([0; 512]);
        let mut set = |offset: usize, value: u128| {
            log.0[offset..offset + 16].copy_from_slice(&value.to_le_bytes());
        };
        set(32, 1 << 50);
        set(64, (1 << 64) + 1);
        set(160, u128::MAX);
        let text = smart(&log);
        for figure in [
            "1,125,899,906,842,624 data units in 18,446,744,073,709,551,617 commands",
            "340,282,366,920,938,463,463,374,607,431,768,211,455",
            "0 B in 0 commands",
        ] {
            assert!(text.contains(figure), "{text}");
        }
    }
}
