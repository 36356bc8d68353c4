use serde::Serialize;
use vroom::{Admin, Error, Select, spec::Feature};

use crate::{
    consent::Consent,
    output::{self, Format, facts},
    target::{DeviceArgs, Intent},
};

/// Show or change a setting, whichever driver holds the drive
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  vroomctl feature set /dev/nvme0 write-cache off")]
pub enum Args {
    /// Show one feature, or all that have names
    #[command(after_help = "Example:\n  vroomctl feature get /dev/nvme0 temperature-threshold")]
    Get {
        #[command(flatten)]
        device: DeviceArgs,
        /// write-cache, power-state, temperature-threshold, queue-count, or a number
        feature: Option<Feature>,
        /// Which of its values
        #[arg(long, alias = "sel", ignore_case = true, default_value = "current")]
        select: Which,
    },
    /// Change a feature
    #[command(
        after_help = "Example:\n  vroomctl feature set /dev/nvme0 temperature-threshold 70C --save"
    )]
    Set {
        #[command(flatten)]
        device: DeviceArgs,
        /// write-cache, power-state, temperature-threshold, queue-count, or a number
        feature: Feature,
        /// on or off, a state, 70C or 343K, a count, or dword 11 as a number
        value: String,
        /// Have the drive keep it across resets and power cycles
        #[arg(long)]
        save: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Which {
    Current,
    Default,
    Saved,
}

#[derive(Serialize)]
struct Settings {
    features: Vec<Setting>,
    warnings: Vec<&'static str>,
}

#[derive(Serialize)]
struct Setting {
    id: u8,
    name: String,
    value: u32,
    meaning: String,
    /// Its data structure in hexadecimal, if it has one.
    data: Option<String>,
    #[serde(skip)]
    label: String,
    #[serde(skip)]
    dump: String,
}

const EMULATOR_FORGETS: &str = "this setting is lost now, because the emulator ends with the command; so would it be with --save";

fn setting(admin: &Admin, feature: Feature, select: Select) -> vroom::Result<Setting> {
    let (value, data) = admin.feature_with_data(feature, select)?;
    Ok(Setting {
        id: feature.0,
        name: feature.to_string(),
        value,
        meaning: feature.describe(value),
        data: (!data.is_empty()).then(|| output::hex(&data)),
        label: feature.abbreviation().map_or(feature.to_string(), |it| format!("{feature} ({it})")),
        dump: output::hex_dump(0, &data),
    })
}

impl Args {
    pub fn run(self, format: Format) -> anyhow::Result<()> {
        let mut warnings = Vec::new();
        let features = match self {
            Self::Get { device, feature, select } => {
                let (admin, select) = (
                    device.admin(Intent::Read)?,
                    [Select::Current, Select::Default, Select::Saved][select as usize],
                );
                let has_cache = admin.inventory().controller.has_volatile_write_cache();
                let named = Feature::NAMED.iter().map(|(feature, _)| *feature);
                let all =
                    named.filter(|&feature| has_cache || feature != Feature::WRITE_CACHE).collect();
                let features = feature.map_or(all, |one| vec![one]);
                features
                    .into_iter()
                    .map(|feature| setting(&admin, feature, select))
                    .collect::<Result<_, Error>>()?
            }
            Self::Set { device, feature, value, save, mut consent } => {
                let value = feature.parse_value(&value).map_err(Error::from)?;
                let admin = device.admin(Intent::Read)?;
                consent.grant_for(admin.consent_token(), |destroy| {
                    admin.keep_feature(feature, value, save, destroy)
                })?;
                warnings.extend((admin.function().is_none() && !save).then_some(EMULATOR_FORGETS));
                vec![setting(&admin, feature, Select::Current)?]
            }
        };
        format.print(&Settings { features, warnings }, |Settings { features, warnings }| {
            facts(features.iter().map(|setting| (setting.label.as_str(), setting.meaning.clone())))
                + &features.iter().map(|setting| setting.dump.as_str()).collect::<String>()
                + &output::warnings(warnings)
        })
    }
}
