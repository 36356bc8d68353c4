use anyhow::Context;
use serde::Serialize;
use vroom::{
    Admin, Error, Result,
    spec::{
        IdentifyController, LbaFormat,
        namespaces::{self, NewNamespace},
    },
    units::{format_size, parse_number, parse_size},
};

use crate::{
    commands::refusal::Task,
    consent::OptionalSerial,
    output::{Format, grouped},
    target::{DeviceArgs, Intent},
};

/// Create a namespace from the unallocated capacity
#[derive(clap::Args)]
#[group(id = "create")]
#[command(group = clap::ArgGroup::new("amount").required(true))]
#[command(
    after_help = "Example:\n  vroomctl ns create /dev/nvme0 --size 100g --block-size 4k --attach"
)]
pub struct Args {
    #[command(flatten)]
    device: DeviceArgs,
    /// The namespace's size: bytes such as 100g, a share of the drive such as 25%, or rest
    #[arg(long, value_name = "SIZE", value_parser = Amount::parse, group = "amount")]
    size: Option<Amount>,
    /// The size in blocks (NSZE)
    #[arg(long, value_name = "N", value_parser = Amount::parse_blocks, group = "amount")]
    nsze: Option<Amount>,
    /// The size in decimal bytes, such as 100G; without a unit, in blocks
    #[arg(long, value_name = "SIZE", value_parser = Amount::parse_decimal, group = "amount")]
    nsze_si: Option<Amount>,
    /// How many of the blocks can hold data (NCAP) [default: all]
    #[arg(long, value_name = "N", value_parser = Amount::parse_blocks)]
    ncap: Option<Amount>,
    /// Like --ncap, in decimal bytes
    #[arg(long, value_name = "SIZE", value_parser = Amount::parse_decimal, conflicts_with = "ncap")]
    ncap_si: Option<Amount>,
    /// The block size [default: that of the fastest format without metadata]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    block_size: Option<u64>,
    /// The format, as the FLBAS field
    #[arg(long, value_name = "N", value_parser = parse_number::<u8>, conflicts_with = "block_size")]
    flbas: Option<u8>,
    /// The type and position of protection information, as the DPS field
    #[arg(long, value_name = "N", value_parser = parse_number::<u8>, default_value = "0")]
    dps: u8,
    /// 1 lets several controllers share the namespace
    #[arg(long, value_name = "N", value_parser = parse_number::<u8>, default_value = "0")]
    nmic: u8,
    /// The group for asymmetric namespace access (ANA)
    #[arg(long, value_name = "ID", value_parser = parse_number::<u32>, default_value = "0")]
    anagrp_id: u32,
    /// The NVM set
    #[arg(long, value_name = "ID", value_parser = parse_number::<u16>, default_value = "0")]
    nvmset_id: u16,
    /// The endurance group
    #[arg(long, value_name = "ID", value_parser = parse_number::<u16>, default_value = "0")]
    endg_id: u16,
    /// The command set: 0 is NVM, and 2 zoned
    #[arg(long, value_name = "N", value_parser = parse_number::<u8>, default_value = "0")]
    csi: u8,
    /// The storage tag mask
    #[arg(long, value_name = "N", value_parser = parse_number::<u64>, default_value = "0")]
    lbstm: u64,
    /// Also attach the new namespace to this controller
    #[arg(long)]
    attach: bool,
    #[command(flatten)]
    serial: OptionalSerial,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Amount {
    Blocks(u64),
    /// A size in bytes, which must be a whole number of blocks.
    Bytes(u64),
    /// A budget in bytes. The namespace gets as many blocks as fit in it, counting their metadata.
    Room(u64),
    /// A percentage of the drive's capacity.
    Share(f64),
    /// All of the unallocated capacity.
    Rest,
}

impl Amount {
    fn parse(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("rest") {
            return Ok(Self::Rest);
        }
        let Some(percent) = text.trim().strip_suffix('%') else {
            return Ok(Self::Bytes(parse_size(text)?));
        };
        let percent =
            percent.trim().parse().ok().filter(|&percent: &f64| percent > 0.0 && percent <= 100.0);
        percent
            .map(Self::Share)
            .ok_or_else(|| Error::malformed("a share is above 0% and at most 100%"))
    }

    fn parse_blocks(text: &str) -> Result<Self> {
        Ok(Self::Blocks(parse_size(text)?))
    }

    fn parse_decimal(text: &str) -> Result<Self> {
        if let Ok(blocks) = parse_number(text) {
            return Ok(Self::Blocks(blocks));
        }
        let lower = text.trim().to_ascii_lowercase();
        let scale = |(power, prefix): (i32, char)| {
            let number = lower.strip_suffix('b').unwrap_or(&lower).strip_suffix(prefix)?;
            Some(number.trim().parse::<f64>().ok()? * 1000f64.powi(power))
        };
        let bytes = (1..)
            .zip("kmgtpe".chars())
            .find_map(scale)
            .filter(|bytes| (0.0..u64::MAX as f64).contains(bytes));
        bytes
            .map(|bytes| Self::Room(bytes as u64))
            .ok_or_else(|| Error::malformed("write it like 100G or 1.92T"))
    }

    fn blocks(self, controller: &IdentifyController, format: Option<LbaFormat>) -> Result<u64> {
        const IN_BLOCKS: &str = "give the size in blocks, with --nsze";
        let block = || {
            let sizes =
                format.and_then(|format| Some((format.block_bytes()?, format.metadata_bytes)));
            let sizes = sizes.map(|(data, metadata)| (u64::from(data), u64::from(metadata)));
            sizes.ok_or_else(|| {
                Error::invalid(
                    "the drive does not list that format",
                    "choose one from `vroomctl identify`",
                )
            })
        };
        let known = |bytes: Option<u128>| {
            let bytes = bytes.and_then(|bytes| u64::try_from(bytes).ok());
            bytes.ok_or_else(|| Error::not_ready("the drive does not tell its capacity", IN_BLOCKS))
        };
        let room = match self {
            Self::Blocks(blocks) => return Ok(blocks),
            Self::Bytes(bytes) => {
                let (data, _) = block()?;
                let cause = format!("{bytes} bytes are no whole number of blocks of {data}");
                return bytes
                    .is_multiple_of(data)
                    .then_some(bytes / data)
                    .ok_or_else(|| Error::invalid(cause, IN_BLOCKS));
            }
            Self::Room(bytes) => bytes,
            Self::Share(percent) => {
                (known(controller.total_capacity())? as f64 * percent / 100.0) as u64
            }
            Self::Rest => known(controller.unallocated_capacity())?,
        };
        block().map(|(data, metadata)| room / (data + metadata))
    }
}

#[derive(Serialize)]
struct Created {
    nsid: u32,
    nsze: u64,
    block_size: Option<u32>,
    attached: bool,
}

impl Args {
    /// The FLBAS field to send, and the format that it selects if the drive describes its formats.
    fn format(&self, admin: &Admin) -> Result<(u8, Option<LbaFormat>)> {
        let formats: Vec<_> =
            admin.common_formats()?.iter().flat_map(|identity| identity.formats()).collect();
        if let Some(flbas) = self.flbas {
            return Ok((flbas, formats.get(namespaces::format_index(flbas)).copied()));
        }
        let fits = |(_, format): &(usize, LbaFormat)| {
            let is_wanted =
                |bytes: u32| self.block_size.is_none_or(|wanted| wanted == u64::from(bytes));
            format.metadata_bytes == 0 && format.block_bytes().is_some_and(is_wanted)
        };
        let fastest = formats
            .into_iter()
            .enumerate()
            .filter(fits)
            .min_by_key(|(_, format)| format.relative_performance);
        fastest.map(|(index, format)| (namespaces::flbas(index), Some(format))).ok_or_else(|| {
            let size = if self.block_size.is_some() { " with that block size and" } else { "" };
            let cause = format!("the drive lists no format{size} without metadata");
            Error::invalid(cause, "choose one from `vroomctl identify` with --flbas")
        })
    }

    fn wanted(&self, admin: &Admin) -> Result<(NewNamespace, Option<LbaFormat>)> {
        admin.require_management()?;
        let (flbas, format) = self.format(admin)?;
        let count = |amount: Amount| amount.blocks(&admin.inventory().controller, format);
        let blocks = count(self.size.or(self.nsze).or(self.nsze_si).expect("one is required"))?;
        if blocks == 0 {
            let fix = "ask for more; `vroomctl ns list` shows what is unallocated";
            return Err(Error::invalid("the namespace would have no blocks", fix));
        }
        let wanted = NewNamespace {
            blocks,
            capacity_blocks: self.ncap.or(self.ncap_si).map_or(Ok(blocks), count)?,
            flbas,
            dps: self.dps,
            nmic: self.nmic,
            ana_group_id: self.anagrp_id,
            nvm_set_id: self.nvmset_id,
            endurance_group_id: self.endg_id,
            storage_tag_mask: self.lbstm,
            command_set: self.csi,
        };
        Ok((wanted, format))
    }

    pub fn run(self, output: Format) -> anyhow::Result<()> {
        let mut admin = self.device.admin(Intent::Read)?;
        self.serial.check(&admin)?;
        let (wanted, format) = self.wanted(&admin)?;
        let nsid = admin.create_namespace(&wanted).map_err(|error| Task::Create.explain(error))?;
        if self.attach {
            let attached =
                admin.attach_namespace(nsid, &[]).map_err(|error| Task::Attachment.explain(error));
            attached.with_context(|| format!("namespace {nsid} was created, but not attached"))?;
        }
        let block_size = format.and_then(LbaFormat::block_bytes);
        output.print(
            &Created { nsid, nsze: wanted.blocks, block_size, attached: self.attach },
            |_| {
                let size =
                    block_size.map_or(format!("{} blocks", grouped(wanted.blocks)), |block| {
                        let [all, block] =
                            [wanted.blocks.saturating_mul(block.into()), block.into()]
                                .map(format_size);
                        format!("{all} in blocks of {block}")
                    });
                let next = if self.attach {
                    format!("Attached namespace {nsid}{}.", super::as_disk(&admin, nsid))
                } else {
                    format!("To use it: vroomctl ns attach DEVICE --namespace-id {nsid}")
                };
                format!("Created namespace {nsid}: {size}.\n{next}")
            },
        )
    }
}
