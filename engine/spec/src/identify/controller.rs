//! Identify Controller.

use std::time::Duration;

use serde::{Serialize, Serializer};
use vroom_base::units::printable;

use super::{
    Page,
    bits::{Cmic, Ctratt, Fna, Lpa, Oacs, Oncs, PowerFlags, Sanicap},
    layout, size_limit,
};
use crate::{
    PAGE_BYTES,
    wire::{Entries, U16, U32},
};

/// Identify Controller. It serializes with the keys of `nvme id-ctrl`.
#[derive(Clone, Debug)]
pub struct IdentifyController(pub Page);

impl From<Page> for IdentifyController {
    fn from(page: Page) -> Self {
        Self(page)
    }
}

impl IdentifyController {
    /// The structure as the drive sent it.
    pub fn as_bytes(&self) -> &[u8; PAGE_BYTES] {
        &self.0
    }

    /// Each single field, by its key in nvme-cli's JSON.
    pub fn values(&self) -> Vec<(String, String)> {
        Entries::of(self.fields()).texts().collect()
    }

    /// The offset and the bytes of the part that is the vendor's.
    pub fn vendor_specific(&self) -> (usize, &[u8]) {
        (std::mem::offset_of!(layout::Controller, vs), &self.fields().vs)
    }

    pub(super) fn fields(&self) -> &layout::Controller {
        zerocopy::transmute_ref!(self.as_bytes())
    }

    pub(super) fn cmic(&self) -> Cmic {
        self.fields().cmic.into()
    }

    pub(super) fn ctratt(&self) -> Ctratt {
        self.fields().ctratt.get().into()
    }

    pub(super) fn oacs(&self) -> Oacs {
        self.fields().oacs.get().into()
    }

    pub(super) fn lpa(&self) -> Lpa {
        self.fields().lpa.into()
    }

    pub(super) fn sanicap(&self) -> Sanicap {
        self.fields().sanicap.get().into()
    }

    pub(super) fn oncs(&self) -> Oncs {
        self.fields().oncs.get().into()
    }

    pub(super) fn fna(&self) -> Fna {
        self.fields().fna.into()
    }

    /// SN, with control characters escaped.
    pub fn serial(&self) -> String {
        printable(&self.fields().sn.get())
    }

    /// MN, with control characters escaped.
    pub fn model(&self) -> String {
        printable(&self.fields().mn.get())
    }

    /// FR, with control characters escaped.
    pub fn firmware(&self) -> String {
        printable(&self.fields().fr.get())
    }

    /// MDTS in bytes, if there is a limit.
    pub fn max_transfer_bytes(&self) -> Option<u64> {
        size_limit(self.fields().mdts)
    }

    /// VER, as major, minor and tertiary number. Controllers before 1.2 may leave it zero.
    pub fn version(&self) -> [u16; 3] {
        let ver = self.fields().ver.get();
        [ver >> 16, ver >> 8 & 0xff, ver & 0xff].map(|part| part as u16)
    }

    /// Whether Get Log Page has the Retain Asynchronous Event bit (RAE), which came with NVMe 1.3.
    pub fn can_retain_events(&self) -> bool {
        self.version() >= [1, 3, 0]
    }

    /// RTD3E: how long a shutdown typically takes.
    pub fn shutdown_time(&self) -> Duration {
        Duration::from_micros(self.fields().rtd3e.get().into())
    }

    /// Whether CMIC says that the drive may have several ports or controllers.
    pub fn may_have_other_controllers(&self) -> bool {
        self.cmic().multi_port() || self.cmic().multi_controller()
    }

    /// Whether OACS lists Format NVM.
    pub fn can_format(&self) -> bool {
        self.oacs().format()
    }

    /// Whether OACS lists Namespace Management.
    pub fn manages_namespaces(&self) -> bool {
        self.oacs().namespace_management()
    }

    /// Whether OACS lists Device Self-test.
    pub fn can_self_test(&self) -> bool {
        self.oacs().self_test()
    }

    /// Whether ONCS says that features can be saved, and other values than the current one read.
    pub fn can_save_features(&self) -> bool {
        self.oncs().save_and_select()
    }

    /// Whether LPA says that a log can be read from an offset.
    pub fn can_read_logs_in_pieces(&self) -> bool {
        self.lpa().extended_data()
    }

    /// Whether FNA says that a format, with or without a secure erase, hits every namespace.
    pub fn formats_all_namespaces(&self, erases_securely: bool) -> bool {
        self.fna().formats_all() || erases_securely && self.fna().erases_all()
    }

    /// Whether FNA lets one format name all namespaces.
    pub fn can_format_by_broadcast(&self) -> bool {
        !self.fna().no_broadcast()
    }

    /// Whether FNA lists the cryptographic erase.
    pub fn can_crypto_erase(&self) -> bool {
        self.fna().crypto_erase()
    }

    /// Whether SANICAP has this bit: 0 for crypto erase, 1 for block erase and 2 for overwrite.
    pub fn can_sanitize(&self, bit: u32) -> bool {
        self.sanicap().into_bits().checked_shr(bit).is_some_and(|bits| bits & 1 == 1)
    }

    /// Whether CTRATT lists the formats beyond the first 16.
    pub fn has_extended_formats(&self) -> bool {
        self.ctratt().elbas()
    }

    /// The notices in OAES that we ask for: changed namespaces, and new firmware.
    pub fn notices(&self) -> u32 {
        self.fields().oaes.get() & 0b11 << 8
    }

    /// CRDT1 to CRDT3, after the delay of zero that a CRD of zero selects.
    pub fn retry_delays(&self) -> [Duration; 4] {
        let layout::Controller { crdt1, crdt2, crdt3, .. } = self.fields();
        let delay = |crdt: &U16| Duration::from_millis(100) * crdt.get().into();
        [Duration::ZERO, delay(crdt1), delay(crdt2), delay(crdt3)]
    }

    /// ELPE: how many entries the error log has.
    pub fn error_log_entries(&self) -> usize {
        usize::from(self.fields().elpe) + 1
    }

    /// WCTEMP and CCTEMP, or zero where the drive has none.
    pub fn temperature_limits_kelvin(&self) -> [u16; 2] {
        [self.fields().wctemp.get(), self.fields().cctemp.get()]
    }

    /// The host memory buffer that it asks for, if it does.
    pub fn host_memory(&self) -> Option<HostMemoryBufferSize> {
        let fields = self.fields();
        let bytes = |pages: U32| u64::from(pages.get()) * PAGE_BYTES as u64;
        (bytes(fields.hmpre) > 0).then(|| HostMemoryBufferSize {
            preferred_bytes: bytes(fields.hmpre),
            min_bytes: bytes(fields.hmmin),
            min_piece_bytes: bytes(fields.hmminds),
            max_pieces: Some(fields.hmmaxd.get().into()).filter(|&pieces| pieces > 0),
        })
    }

    fn power_state_descriptors(&self) -> &[layout::PowerStateDescriptor] {
        let all = &self.fields().psd;
        all.get(..=self.fields().npss.into()).unwrap_or(all)
    }

    /// Its power states, from the one with the most power.
    pub fn power_states(&self) -> impl Iterator<Item = PowerState> {
        self.power_state_descriptors().iter().map(|state| {
            let flags = PowerFlags::from(state.flags);
            PowerState {
                max_watts: f64::from(state.mp.get()) / if flags.mxps() { 10_000.0 } else { 100.0 },
                is_operational: !flags.nops(),
                entry_time: Duration::from_micros(state.enlat.get().into()),
                exit_time: Duration::from_micros(state.exlat.get().into()),
            }
        })
    }

    /// NN: the highest namespace ID.
    pub fn max_namespace_id(&self) -> u32 {
        self.fields().nn.get()
    }

    /// Whether ONCS lists Dataset Management.
    pub fn can_trim(&self) -> bool {
        self.oncs().dataset_management()
    }

    /// Whether ONCS lists Write Zeroes.
    pub fn can_write_zeroes(&self) -> bool {
        self.oncs().write_zeroes()
    }

    /// VWC: whether written data is lost in a power cut unless it was flushed.
    pub fn has_volatile_write_cache(&self) -> bool {
        self.fields().vwc & 1 == 1
    }

    /// CNTLID: this controller's ID among those of its subsystem.
    pub fn controller_id(&self) -> u16 {
        self.fields().cntlid.get()
    }

    /// TNVMCAP: the bytes that namespaces can take up in all, if the drive tells.
    pub fn total_capacity(&self) -> Option<u128> {
        Some(self.fields().tnvmcap.get()).filter(|&bytes| bytes != 0)
    }

    /// UNVMCAP: the bytes that no namespace takes up, if the drive tells.
    pub fn unallocated_capacity(&self) -> Option<u128> {
        self.total_capacity().map(|_| self.fields().unvmcap.get())
    }

    /// Whether OACS lists Firmware Image Download and Firmware Commit.
    pub fn can_update_firmware(&self) -> bool {
        self.oacs().firmware()
    }

    /// FRMW: how many firmware slots it has.
    pub fn firmware_slots(&self) -> u8 {
        self.fields().frmw >> 1 & 0b111
    }

    /// FRMW: whether slot 1 cannot be replaced.
    pub fn is_first_slot_read_only(&self) -> bool {
        self.fields().frmw & 1 == 1
    }

    /// FWUG: the bytes that each piece of a firmware image should be a multiple of, if it matters.
    pub fn firmware_granularity(&self) -> Option<usize> {
        // 0 is "not reported", and 0xff "no restriction".
        let fwug = self.fields().fwug;
        (1..0xff).contains(&fwug).then(|| usize::from(fwug) * PAGE_BYTES)
    }

    /// Whether LPA lists the Commands Supported and Effects log.
    pub fn has_effects_log(&self) -> bool {
        self.lpa().command_effects()
    }

    /// LPA: how many data areas its telemetry logs can have, which is 0 if it has no such logs.
    pub fn telemetry_areas(&self) -> u8 {
        if self.lpa().telemetry() { 3 + u8::from(self.lpa().telemetry_area_4()) } else { 0 }
    }

    /// Whether LPA lists the Persistent Event log.
    pub fn has_persistent_event_log(&self) -> bool {
        self.lpa().persistent_events()
    }

    /// Whether CTRATT lists endurance groups.
    pub fn has_endurance_groups(&self) -> bool {
        self.ctratt().endurance_groups()
    }

    /// CTRATT: whether it has Flexible Data Placement, enabled or not.
    pub fn has_data_placement(&self) -> bool {
        self.ctratt().fdps()
    }

    /// Whether ONCS lists Compare.
    pub fn can_compare(&self) -> bool {
        self.oncs().compare()
    }

    /// Whether OACS lists Doorbell Buffer Config, which sets up shadow doorbells.
    pub fn has_doorbell_buffer_config(&self) -> bool {
        self.oacs().doorbell_buffer_config()
    }

    /// SGLS: the bytes that an SGL data block's address and length must be multiples of, if the
    /// controller takes SGLs.
    pub fn sgl_alignment(&self) -> Option<usize> {
        match self.fields().sgls.get() & 0b11 {
            0b01 => Some(1),
            0b10 => Some(4),
            _ => None,
        }
    }

    /// AWUPF: how many blocks one write stores wholly or not at all, even in a power cut.
    pub fn awupf_blocks(&self) -> u64 {
        u64::from(self.fields().awupf.get()) + 1
    }
}

impl Serialize for IdentifyController {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Entries::of(self.fields())
            .with_list("psds", self.power_state_descriptors())
            .serialize(serializer)
    }
}

/// The size of the host memory buffer (HMB) that a drive asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostMemoryBufferSize {
    /// HMPRE.
    pub preferred_bytes: u64,
    /// HMMIN.
    pub min_bytes: u64,
    /// HMMINDS.
    pub min_piece_bytes: u64,
    /// HMMAXD.
    pub max_pieces: Option<usize>,
}

/// One of a controller's power states.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PowerState {
    /// The most that it draws.
    pub max_watts: f64,
    /// Whether it does I/O in this state.
    pub is_operational: bool,
    /// How long it takes to enter.
    pub entry_time: Duration,
    /// How long it takes to leave.
    pub exit_time: Duration,
}
