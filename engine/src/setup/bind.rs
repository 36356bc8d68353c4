//! `bind` as a transaction: check, change, prove DMA, and undo it all on any failure.

use std::{collections::BTreeMap, fs::File};

use serde::Serialize;

use super::{
    Claim, Journal, KernelView, Record, ensure_root,
    in_use::{refuse_if_used, uses},
    journal::Entry,
    plan::Request,
};
use crate::{
    BackendKind, Choice, DeviceName, Drive, Error, PageSize, PciAddress, Result, Target, consent,
    dma::{Host, hugepages::Pool, pci::Function, setup::Change},
};

const DEFAULT_MEMORY_BYTES: u64 = 128 << 20;

/// How to bind.
#[derive(Clone, Debug, Default)]
pub struct BindOptions {
    /// `Auto` serves both vfio and iommufd.
    pub backend: Choice<BackendKind>,
    /// `Auto` is 2 MiB where the machine has such pages.
    pub page_size: Choice<PageSize>,
    /// How much hugepage memory to have free for each drive. The default is 128 MiB.
    pub memory_bytes: Option<u64>,
    /// The user to give the drives to.
    pub uid: Option<u32>,
    /// The serial numbers of drives that may be written to until they are unbound.
    pub destroy: Vec<String>,
}

/// A drive that is ready for use.
#[derive(Clone, Debug, Serialize)]
pub struct Bound {
    /// The name to use from now on.
    pub address: PciAddress,
    /// Its model.
    pub model: String,
    /// Its serial number.
    pub serial: String,
    /// The backend through which DMA was proved.
    pub backend: BackendKind,
    /// The size in bytes of the pages that DMA was proved with.
    pub page_size: usize,
    /// Whether it may be written to without naming its serial number again.
    pub writable: bool,
}

/// A `bind` that has passed its checks and changed nothing yet.
pub struct Binding {
    request: Request,
    options: BindOptions,
    changes: Vec<Change>,
    journal: Journal,
    /// The drives that the kernel holds; root also claims them until they are detached.
    views: BTreeMap<PciAddress, (KernelView, Option<Claim>)>,
    _lock: Option<File>,
}

impl Binding {
    /// Checks that `devices` can be bound, and works out how. Without root, not every use of a
    /// drive can be seen, and the plan cannot be applied.
    pub fn plan(host: &Host, devices: &[DeviceName], options: &BindOptions) -> Result<Self> {
        let resolved = devices.iter().map(|device| Ok(device.resolve(host)?.0));
        let mut functions = resolved.collect::<Result<Vec<_>>>()?;
        functions.sort_by_key(Function::address);
        functions.dedup_by_key(|function| function.address());
        if functions.is_empty() {
            return Err(Error::invalid("no drive was named", "name one from `vroomctl list`"));
        }
        let is_root = ensure_root("bind").is_ok();
        let lock = is_root.then(|| Journal::lock(host)).transpose()?;
        let journal = Journal::load(host)?;

        let mut views = BTreeMap::new();
        for view in functions.iter().filter_map(|function| KernelView::settled(function, 0)) {
            let claim = match is_root {
                true => Some(Claim::take(&view)?),
                false => refuse_if_used(&view, &uses(&view)).map(|()| None)?,
            };
            views.insert(view.function.address(), (view, claim));
        }
        let request = fill_in_defaults(host, functions, options, &journal);
        request.check()?;
        if views.len() == request.functions.len() {
            let serials = views.iter().map(|(at, (view, _))| consent::token(&view.serial, *at));
            ensure_serials_match(&options.destroy, &serials.collect::<Vec<_>>())?;
        }
        let changes = request.changes(&journal)?;
        Ok(Self { request, options: options.clone(), changes, journal, views, _lock: lock })
    }

    /// What [`apply`](Self::apply) will do, in words.
    pub fn steps(&self) -> Vec<String> {
        let proofs = self.request.functions.iter().map(proof_step);
        self.changes
            .iter()
            .map(Change::to_string)
            .chain(proofs)
            .chain([RECORD_STEP.into()])
            .collect()
    }

    /// Whether the drives will be able to reach all of the machine's memory.
    pub fn is_unprotected(&self) -> bool {
        self.request.is_phys()
    }

    /// Binds the drives, calling `before_step` with each step. If that or a step fails, the
    /// machine is put back as it was.
    pub fn apply(mut self, mut before_step: impl FnMut(&str) -> Result<()>) -> Result<Vec<Bound>> {
        ensure_root("bind")?;
        let original = self.journal.clone();
        self.transact(&mut before_step).map_err(|error| match self.roll_back(original) {
            Ok(()) => error,
            Err(second) => Error::not_ready(
                format!("{error}\nundoing the bind failed too: {second}"),
                "run `vroomctl unbind` on the same drives",
            ),
        })
    }

    fn transact(&mut self, before_step: &mut impl FnMut(&str) -> Result<()>) -> Result<Vec<Bound>> {
        let host = self.request.host.clone();
        for entry in &mut self.journal.changes {
            entry.drives.extend(self.request.relying_on(&entry.change));
        }
        for mut change in self.changes.clone() {
            before_step(&change.to_string())?;
            if matches!(change, Change::Detach { .. }) {
                // This step can take long, and `unbind` must know of it if we are killed meanwhile.
                let mut ahead = self.journal.clone();
                ahead.changes.push(Entry {
                    drives: self.request.relying_on(&change),
                    change: change.clone(),
                });
                ahead.save(&host)?;
            }
            change.apply(&host)?;
            if let Change::Detach { address, .. } = &change {
                // An open disk would keep the kernel from giving out the same names again.
                self.views.entry(*address).and_modify(|(_, claim)| *claim = None);
            }
            self.journal.changes.push(Entry { drives: self.request.relying_on(&change), change });
            self.journal.save(&host)?;
        }

        let mut bound = Vec::new();
        for function in self.request.functions.clone() {
            before_step(&proof_step(&function))?;
            bound.push(self.prove_and_record(&function)?);
        }
        let serials: Vec<_> = bound.iter().map(|drive| drive.serial.clone()).collect();
        ensure_serials_match(&self.options.destroy, &serials)?;
        before_step(RECORD_STEP)?;
        self.journal.save(&host)?;
        Ok(bound)
    }

    fn prove_and_record(&mut self, function: &Function) -> Result<Bound> {
        let (address, request) = (function.address(), &self.request);
        let backend =
            if request.is_phys() { Choice::Exactly(request.backend) } else { self.options.backend };
        let page_size = Choice::Exactly(request.page_size);
        let drive =
            Drive::open(&Target { backend, page_size, ..DeviceName::from(address).into() })?;

        let identity = &drive.inventory().controller;
        let serial = consent::token(&identity.serial(), address);
        let earlier = self.journal.record(function);
        let disks = self.views.get(&address).map(|(view, _)| view.disks.len());
        let record = Record {
            model: identity.model(),
            bytes: drive.inventory().bytes(),
            is_phys: request.is_phys(),
            page_size: request.page_size,
            may_destroy: self.options.destroy.iter().any(|named| named.trim() == serial)
                || earlier.is_some_and(|record| record.may_destroy && record.serial == serial),
            serial,
            memory_bytes: request.memory_bytes,
            disks: disks.or(earlier.map(|record| record.disks)).unwrap_or(0),
            binding_id: function.binding_id(),
        };
        let bound = Bound {
            address,
            model: record.model.clone(),
            serial: record.serial.clone(),
            backend: drive.backend().expect("a PCI device has a backend"),
            page_size: record.page_size.bytes(),
            writable: record.may_destroy,
        };
        self.journal.drives.insert(address, record);
        Ok(bound)
    }

    fn roll_back(&mut self, original: Journal) -> Result<()> {
        let host = &self.request.host;
        self.journal.drives = original.drives.clone();
        while let Some(last) = self.journal.changes[original.changes.len()..].last() {
            // What cannot be undone stays in the journal, for `unbind` to try again.
            last.change.undo(host).inspect_err(|_| drop(self.journal.save(host)))?;
            self.journal.changes.pop();
        }
        for (view, _) in self.views.values() {
            KernelView::settled(&view.function, view.disks.len());
        }
        original.save(host)
    }
}

const RECORD_STEP: &str = "record the binding in /run/vroom";

fn proof_step(function: &Function) -> String {
    format!("prove DMA to {} with an Identify command", function.address())
}

/// Binding again keeps what the earlier `bind` chose, unless told otherwise.
fn fill_in_defaults(
    host: &Host,
    functions: Vec<Function>,
    options: &BindOptions,
    journal: &Journal,
) -> Request {
    let earlier = journal.record(&functions[0]);
    let all_phys = functions.iter().all(|each| journal.record(each).is_some_and(|r| r.is_phys));
    let usual_backend = if all_phys { BackendKind::Phys } else { BackendKind::Vfio };
    let has_hugepages = Pool::machine_wide(PageSize::Size2M).exists(host);
    let usual_size = if has_hugepages { PageSize::Size2M } else { PageSize::Size4K };
    let page_size = options.page_size.explicit().or(earlier.map(|record| record.page_size));
    let memory_bytes = options.memory_bytes.or(earlier.map(|record| record.memory_bytes));
    Request {
        host: host.clone(),
        backend: options.backend.explicit().unwrap_or(usual_backend),
        page_size: page_size.unwrap_or(usual_size),
        memory_bytes: memory_bytes.unwrap_or(DEFAULT_MEMORY_BYTES),
        uid: options.uid,
        functions,
    }
}

/// A serial number that matches no drive means that the user has another drive in mind.
pub fn ensure_serials_match(destroy: &[String], serials: &[String]) -> Result<()> {
    let stray = destroy.iter().find(|named| !serials.iter().any(|serial| serial == named.trim()));
    stray.map_or(Ok(()), |stray| {
        Err(Error::not_ready(
            format!("--destroy names {stray:?}, but the serial here is {}", serials.join(" or ")),
            "check with `vroomctl list` that you named the drive you mean",
        ))
    })
}
