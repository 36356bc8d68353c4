//! Whether this machine has what an engine needs.

use std::{env, path::PathBuf};

use vroom::{Error, Result};
use vroom_results::Engine;

const LIBRARY: &str = "libvroom_fio.so";
const SPDK_FIX: &str =
    "build SPDK with --with-fio, and set VROOM_SPDK_PLUGIN to its build/fio/spdk_nvme";

/// The path of our fio engine. That is `VROOM_FIO_ENGINE` if it is set, and otherwise the library
/// beside this program or in the package's `lib/vroom`.
pub fn engine_library() -> Result<PathBuf> {
    let directory = env::current_exe()
        .ok()
        .and_then(|program| Some(program.parent()?.to_owned()))
        .unwrap_or_default();
    let usual = [directory.join(LIBRARY), directory.join("../lib/vroom").join(LIBRARY)];
    let places = env::var_os("VROOM_FIO_ENGINE").map_or(usual.to_vec(), |named| vec![named.into()]);
    places.iter().find_map(|place| place.canonicalize().ok()).ok_or_else(|| {
        Error::not_ready(
            format!("the fio engine is not at {}", places[0].display()),
            format!("install the .deb or, in a checkout, `cargo build --release` and copy target/release/{LIBRARY} there"),
        )
    })
}

/// The path of SPDK's fio plugin, if the user has named one. The plugin runs with our privileges,
/// so only the environment may name it, and never a profile.
pub fn spdk_plugin() -> Result<Option<PathBuf>> {
    let usable = |named: PathBuf| {
        let path = named.canonicalize().ok().filter(|path| path.is_file());
        // The path goes into LD_PRELOAD, where spaces and colons separate paths.
        path.filter(|path| !path.to_string_lossy().contains([' ', ':'])).ok_or_else(|| {
            let cause = format!("{named:?} is no file, or has a space or a colon in its path");
            Error::not_ready(cause, SPDK_FIX)
        })
    };
    env::var_os("VROOM_SPDK_PLUGIN")
        .filter(|named| !named.is_empty())
        .map(|named| usable(named.into()))
        .transpose()
}

/// Fails unless this machine has what the engine needs.
pub fn check_engine(engine: Engine) -> Result<()> {
    if engine == Engine::Native {
        return Ok(());
    }
    if !env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .any(|directory| directory.join("fio").is_file())
    {
        return Err(Error::not_ready(
            format!("the engine {} needs fio", engine.name()),
            "sudo apt install fio",
        ));
    }
    let poll_queues = || {
        vroom::dma::Host::live().read_number("/sys/module/nvme/parameters/poll_queues").unwrap_or(0)
    };
    match engine {
        Engine::Fio => engine_library().map(drop),
        Engine::Spdk if spdk_plugin()?.is_none() => {
            Err(Error::not_ready("the engine spdk needs SPDK's fio plugin", SPDK_FIX))
        }
        Engine::IoUringPolled if poll_queues() == 0 => Err(Error::not_ready(
            "the kernel's nvme driver has no polled queues",
            "boot with the kernel parameter nvme.poll_queues=2",
        )),
        _ => Ok(()),
    }
}
