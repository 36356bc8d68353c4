//! Network cards: Intel's 82574L, which is QEMU's `e1000e`, and the emulated `emu-nic`.
//!
//! ```
//! use vroom::net::{CardSet, Options, Wiring};
//!
//! let targets = ["emu-nic".parse()?, "emu-nic".parse()?];
//! let mut set = CardSet::open(&targets, &Options::default(), Wiring::Generators)?;
//! let ([left, right], mut batch) = (&mut set.cards[..], Vec::new()) else { unreachable!() };
//! assert_eq!(left.forward_to(right, &mut set.pool, &mut batch, 32)?, 32);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::sync::Arc;

pub use vroom_net::{Card, Counters, FRAME_BYTES, Link, Options, Packet, Pool};

use crate::{
    BackendKind, Choice, Error, Result, Target,
    dma::{Domain, Host, backend::Device, pci::Function},
    open::{auto_page_size, backends_to_try},
    target::DeviceName,
};

/// What emulated cards are connected to. This has no effect on real cards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wiring {
    /// Each card is connected to a load generator, which the settings in its device name configure.
    Generators,
    /// A cable joins the first two cards. The frames of any further card are discarded.
    Cable,
}

/// A set of network cards that share one DMA domain and one pool of packet buffers.
pub struct CardSet {
    /// The cards, in the order in which they were named.
    pub cards: Vec<Card>,
    /// The shared pool. It has enough buffers to fill all rings of all cards, and one ring's worth
    /// more.
    pub pool: Pool,
    domain: Domain,
    backend: Option<BackendKind>,
    #[cfg(feature = "emulator")]
    emulators: Vec<Arc<crate::emulator::Nic>>,
}

type Devices = Vec<Box<dyn Device>>;

impl CardSet {
    /// Opens and starts one card for each of `targets`. All cards use the backend and page size of
    /// the first target, and the DMA protection mode in `options`.
    #[cfg_attr(not(feature = "emulator"), expect(unused_variables))]
    pub fn open(targets: &[Target], options: &Options, wiring: Wiring) -> Result<Self> {
        let first = targets.first().ok_or_else(|| Error::malformed("no card was named"))?;
        options.check()?;
        if first.backend == Choice::Exactly(BackendKind::Kernel) {
            return Err(Error::invalid(
                "the kernel backend is for drives",
                "use vfio, iommufd or phys",
            ));
        }
        let buffers = Self::pool_buffers(targets.len(), options);
        let target = Target {
            protection: options.protection,
            expected_buffer_bytes: (buffers * options.buffer_bytes) as u64,
            ..first.clone()
        };
        let names: Vec<_> = targets.iter().map(|target| &target.device).collect();
        #[cfg(feature = "emulator")]
        if first.device.is_emulated() {
            let (devices, domain, emulators) =
                crate::emulated::start_nics(&names, &target, wiring == Wiring::Generators)?;
            return Ok(Self { emulators, ..Self::start(devices, domain, None, options)? });
        }
        let (devices, domain, backend) = attach(&names, &target)?;
        Self::start(devices, domain, Some(backend), options)
    }

    /// The number of buffers in the pool that `cards` cards share.
    pub fn pool_buffers(cards: usize, options: &Options) -> usize {
        (2 * cards + 1) * options.ring_entries
    }

    fn start(
        devices: Devices,
        domain: Domain,
        backend: Option<BackendKind>,
        options: &Options,
    ) -> Result<Self> {
        let mut pool = Pool::new(&domain, options, Self::pool_buffers(devices.len(), options))?;
        let start = |device| Card::start(device, &domain, options, &mut pool);
        Ok(Self {
            cards: devices.into_iter().map(start).collect::<Result<_, _>>()?,
            pool,
            domain,
            backend,
            #[cfg(feature = "emulator")]
            emulators: Vec::new(),
        })
    }

    /// The cards' DMA address space.
    pub fn domain(&self) -> &Domain {
        &self.domain
    }

    /// The backend in use, or `None` for emulated cards.
    pub fn backend(&self) -> Option<BackendKind> {
        self.backend
    }

    /// The emulators behind the cards, if they are emulated.
    #[cfg(feature = "emulator")]
    pub fn emulators(&self) -> &[Arc<crate::emulator::Nic>] {
        &self.emulators
    }
}

/// Attaches real cards to a new DMA address space. Attaching a card can shrink the range of usable
/// DMA addresses, so no memory is mapped until all cards are attached.
fn attach(names: &[&DeviceName], target: &Target) -> Result<(Devices, Domain, BackendKind)> {
    let host = Host::live();
    let mut functions = Vec::<Function>::new();
    for name in names {
        let function = name.resolve_card(&host)?;
        if functions.iter().any(|earlier| earlier.address() == function.address()) {
            return Err(Error::invalid(
                format!("{name} is named twice"),
                "name two different cards",
            ));
        }
        functions.push(function);
    }
    let first = &functions[0];
    let backends = backends_to_try(first, target)?;
    let target = Target { backend: Choice::Exactly(backends[0]), ..target.clone() };
    functions.iter().try_for_each(|each| backends_to_try(each, &target).map(drop))?;
    for function in &functions {
        // Turn ASPM off, because an 82574 can hang when it is on. Like Linux's driver, carry on if
        // ASPM cannot be turned off.
        if let Err(error) = function.disable_link_power_saving() {
            log::warn!("{} keeps ASPM on: {error}", function.address());
        }
    }

    let attach_with = |backend: BackendKind| {
        let auto = || auto_page_size(first, target.expected_buffer_bytes, backend);
        let page_size = target.page_size.explicit().unwrap_or_else(auto);
        let space = backend.open(&host, page_size)?;
        #[allow(unsafe_code)]
        // SAFETY: each device goes to our driver, which points it only at buffers that the driver
        // owns.
        let devices = functions.iter().map(|function| unsafe { space.attach(function) });
        let devices = devices.collect::<Result<_, _>>()?;
        let domain = Domain::new(Arc::clone(&space) as _, page_size).on_node(first.numa_node());
        Ok((devices, domain, backend))
    };
    let fallbacks = backends[1..].iter();
    fallbacks
        .fold(attach_with(backends[0]), |outcome, &next| outcome.or_else(|_| attach_with(next)))
}
