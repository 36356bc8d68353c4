//! From a job's files to open drives.

use std::time::Duration;

use vroom::{
    Admin, DeviceName, Drive, Namespace,
    profile::{self, ProfileTarget},
    spec::Feature,
    units::format_size,
};

use crate::{
    Result,
    abi::{ThreadData, announce},
    consent,
    counts::CountsFile,
    demand::Demand,
    names, options, registry, settings,
};

/// What one of a job's files stands for.
pub struct Device {
    pub name: DeviceName,
    pub drive: Drive,
    pub namespace: Namespace,
    pub timeout: Option<Duration>,
}

/// The devices that a job asks for, one for each of its files, and the way to reach them.
pub struct Request {
    td: ThreadData,
    target: ProfileTarget,
    features: Vec<(Feature, u32)>,
}

/// Checks a job before any has started, and counts it among those that need the drives.
pub fn prepare(td: ThreadData) -> Result<()> {
    // Some releases would keep the job's own files among those that its log names.
    if settings::replays(td) {
        td.forget_files();
    }
    let request = Request::of(td)?;
    request.open()?;
    CountsFile::open(td)?;
    registry::add_job(td, request.demand());
    Ok(())
}

impl Request {
    pub fn of(td: ThreadData) -> Result<Self> {
        let profile = td.engine_option(c"vroom_profile").map(|path| profile::load(path.as_ref()));
        let (mut target, features) = match profile.transpose()? {
            Some(profile) => (ProfileTarget::of(&profile)?, profile::features(&profile)?),
            None => Default::default(),
        };
        let timeout = options::value(td, c"command_timeout", profile::parse_timeout)?;
        target.timeout = timeout.or(target.timeout);
        target.backend = options::value(td, c"backend", str::parse)?.unwrap_or(target.backend);
        target.page_size =
            options::value(td, c"page_size", str::parse)?.unwrap_or(target.page_size);
        target.devices = names::devices(td, &target.devices)?;
        Ok(Self { td, target, features })
    }

    pub fn demand(&self) -> Demand {
        Demand::of(self.td, &self.target.devices)
    }

    /// Opens each device, checks the job against it, and tells fio its size.
    fn open(&self) -> Result<Vec<Device>> {
        let td = self.td;
        let is_durable = options::wants_durable_writes(td)?;
        let open = |name| self.open_one(name).map_err(|error| format!("{name}: {error}"));
        let mut devices = self.target.devices.iter().map(open).collect::<Result<Vec<_>, _>>()?;
        let domain = |device: &Device| device.drive.domain().id();
        if devices.iter().any(|device| domain(device) != domain(&devices[0])) {
            return Err("one job cannot mix emulated and real drives, backends or page sizes\n  \
                fix: give each kind a job of its own"
                .into());
        }
        if settings::changes_data(td) {
            consent::unlock(td, &mut devices)?;
        }
        for (number, (file, device)) in td.files().into_iter().zip(&mut devices).enumerate() {
            file.make_device(number, device.namespace.bytes());
            if is_durable {
                device.namespace = device.namespace.with_durable_writes();
            }
        }
        Ok(devices)
    }

    fn open_one(&self, name: &DeviceName) -> Result<Device> {
        if !settings::changes_data(self.td) || self.td.number(c"allow_file_create") == 0 {
            name.ensure_exists()?;
        }
        let drive = registry::open(name, &self.target)?;
        let namespace = drive.namespace()?;
        settings::check_fit(self.td, &drive, &namespace)?;
        Ok(Device { name: name.clone(), drive, namespace, timeout: self.target.timeout })
    }

    /// Opens the devices of a job that is about to run. Its features are set only now, so that
    /// they do not change what an earlier job measures.
    pub fn start(&self) -> Result<Vec<Device>> {
        let devices = self.open()?;
        for Device { name, drive, .. } in &devices {
            let applied = Admin::from(drive.clone()).apply_features(&self.features);
            applied.map_err(|error| format!("{name}: {error}"))?;
            announce(match drive.function().zip(drive.backend()) {
                Some((function, backend)) => {
                    let pages = format_size(drive.domain().page_size().bytes() as u64);
                    format!("{} uses {backend} with {pages} pages", function.address())
                }
                None => {
                    "emulated: the figures measure this CPU and the emulator, not a drive".into()
                }
            });
        }
        Ok(devices)
    }
}
