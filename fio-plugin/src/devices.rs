//! From fio's file names to open drives, which all jobs of the process share.

use std::sync::{Mutex, MutexGuard, PoisonError};

use vroom::{
    Admin, DeviceName, Drive, DriveSet, Error, Namespace, Target,
    profile::{self, ProfileTarget},
    setup,
    spec::Feature,
    units::{format_size, printable},
};

use crate::{
    abi::{EngineOption, ThreadData, log_note},
    settings,
};

#[derive(Default)]
struct Registry {
    /// Shut down when the last job is done, because fio's server ends without running exit hooks.
    real: DriveSet,
    /// Kept to the end, because a later job expects an earlier one's data.
    emulated: DriveSet,
    jobs: usize,
    announced: Vec<String>,
}

static REGISTRY: Mutex<Option<Registry>> = Mutex::new(None);

fn registry() -> MutexGuard<'static, Option<Registry>> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn add_job() {
    registry().get_or_insert_default().jobs += 1;
}

pub fn remove_job() {
    if let Some(registry) = registry().as_mut() {
        registry.jobs -= 1;
        if registry.jobs == 0 {
            registry.real = DriveSet::new();
        }
    }
}

pub fn close_all() {
    // A forked job of another engine may have copied the lock while it was held.
    if let Ok(mut registry) = REGISTRY.try_lock() {
        *registry = None;
    }
}

/// Says a thing once, however many jobs it applies to.
pub fn announce(note: String) {
    let mut registry = registry();
    let announced = &mut registry.get_or_insert_default().announced;
    if !announced.contains(&note) {
        log_note(&note);
        announced.push(note);
    }
}

/// Opens the device behind each of the job's files, checks the job against it, and tells fio its size.
pub fn resolve(td: ThreadData) -> Result<Vec<(Drive, Namespace)>, String> {
    let (mut access, features) = profile_of(td).map_err(|error| error.to_string())?;
    access.backend = option(td, EngineOption::Backend, str::parse)?.unwrap_or(access.backend);
    access.page_size = option(td, EngineOption::PageSize, str::parse)?.unwrap_or(access.page_size);
    access.timeout = option(td, EngineOption::Timeout, profile::parse_timeout)?.or(access.timeout);
    let buffers = u64::from(td.number(c"iodepth")) * u64::from(td.number(c"numjobs"));
    let expected_buffer_bytes = buffers.saturating_mul(settings::buffer_bytes(td) as u64);

    let mut resolved: Vec<(Drive, Namespace)> = Vec::new();
    for device in device_names(td, access.devices.clone())? {
        let drive = open(&access.target(&device, expected_buffer_bytes), &features);
        let checked = drive.map_err(|error| error.to_string()).and_then(|drive| {
            let namespace = drive.namespace().map_err(|error| error.to_string())?;
            settings::check_fit(td, &drive, &namespace).map(|()| (drive, namespace))
        });
        resolved.push(checked.map_err(|message| format!("{device}: {message}"))?);
    }
    if resolved.iter().any(|(drive, _)| drive.domain().id() != resolved[0].0.domain().id()) {
        return Err("one job cannot mix emulated and real drives, backends or page sizes\n  \
            fix: give each kind a job of its own"
            .into());
    }
    if settings::changes_data(td) {
        unlock(td, &mut resolved)?;
    }
    for (number, file) in td.files().into_iter().enumerate() {
        file.make_device(number, resolved[number].1.bytes());
    }
    Ok(resolved)
}

fn profile_of(td: ThreadData) -> vroom::Result<(ProfileTarget, Vec<(Feature, u32)>)> {
    let Some(path) = td.engine_option(EngineOption::Profile) else { return Ok(Default::default()) };
    let profile = profile::load(path.as_ref())?;
    Ok((ProfileTarget::of(&profile)?, profile::features(&profile)?))
}

fn option<T>(
    td: ThreadData,
    option: EngineOption,
    parse: fn(&str) -> vroom::Result<T>,
) -> Result<Option<T>, String> {
    td.engine_option(option).map(|text| parse(&text).map_err(|error| error.to_string())).transpose()
}

fn open(target: &Target, features: &[(Feature, u32)]) -> vroom::Result<Drive> {
    let drive = {
        let mut registry = registry();
        let Registry { real, emulated, .. } = registry.get_or_insert_default();
        if target.device.is_emulated() { emulated } else { real }.open(target)?
    };
    Admin::from(drive.clone()).apply_features(features)?;
    announce(match drive.function().zip(drive.backend()) {
        Some((function, backend)) => {
            let pages = format_size(drive.domain().page_size().bytes() as u64);
            format!("{} uses {backend} with {pages} pages", function.address())
        }
        None => "emulated: the figures measure this CPU and the emulator, not a drive".into(),
    });
    Ok(drive)
}

/// One device for each of the job's files.
fn device_names(td: ThreadData, from_profile: Vec<DeviceName>) -> Result<Vec<DeviceName>, String> {
    let files: Vec<_> = td.files().into_iter().map(|file| file.name()).collect();
    let has_filename = td.has_text(c"filename");
    let is_replay = td.has_text(c"read_iolog");
    if has_filename {
        refuse_split_address(&files)?;
    }
    // A log names the files that it was recorded on, and those follow the job's own.
    let takes_whole_log = is_replay && !td.has_text(c"replay_redirect");
    if let Some(only) = td.sole_filename().filter(|_| takes_whole_log) {
        return Ok(vec![parse(&only)?; files.len()]);
    }
    match &from_profile[..] {
        [] if !has_filename && !is_replay => {
            Err("the job names no device\n  fix: add filename=0000.01.00.0, or filename=emu".into())
        }
        [only] if !has_filename && (takes_whole_log || !is_replay) => {
            Ok(vec![only.clone(); files.len()])
        }
        [_, _, ..] if !has_filename && !is_replay => match from_profile.len() {
            count if count == files.len() => Ok(from_profile),
            count => Err(format!("the profile has {count} devices\n  fix: add nrfiles={count}")),
        },
        _ => files.iter().map(|file| parse(file)).collect(),
    }
}

fn parse(name: &str) -> Result<DeviceName, String> {
    name.parse().map_err(|error: Error| error.to_string())
}

/// fio cuts `filename` at every colon.
fn refuse_split_address(files: &[String]) -> Result<(), String> {
    let pieces = [3, 2].into_iter().flat_map(|count| files.windows(count));
    let mut split =
        pieces.filter(|pieces| parse(&pieces[1]).is_err() && parse(&pieces.join(":")).is_ok());
    split.next().map_or(Ok(()), |pieces| {
        let [whole, dotted] = [":", "."].map(|joint| printable(&pieces.join(joint)));
        Err(format!(
            "fio has split {whole} at its colons\n  fix: write filename={dotted}, or put \\ before each colon"
        ))
    })
}

fn unlock(td: ThreadData, resolved: &mut [(Drive, Namespace)]) -> Result<(), String> {
    let named = td.engine_option(EngineOption::Destroy).unwrap_or_default();
    let destroy: Vec<_> = named.split(',').map(|serial| serial.trim().to_owned()).collect();
    // A list in [global] may hold other jobs' drives, but then it holds one of ours too.
    let serials: Vec<_> = resolved.iter().filter_map(|(drive, _)| drive.consent_token()).collect();
    if !named.is_empty()
        && !serials.is_empty()
        && !serials.iter().any(|ours| destroy.contains(ours))
    {
        setup::ensure_serials_match(&destroy, &serials)
            .map_err(|error| error.to_string().replace("--destroy", "destroy="))?;
    }
    for (drive, namespace) in resolved {
        *namespace = drive.writable_namespace(&destroy).map_err(|error| match error {
            Error::ConsentNeeded(needed) => {
                format!(
                    "{}\n  fix: if that is the right drive, add destroy=SERIAL",
                    needed.summary()
                )
            }
            other => other.to_string(),
        })?;
        if td.number(c"sync") != 0 {
            *namespace = namespace.with_durable_writes();
        }
    }
    Ok(())
}
