//! Runs a part of a test inside the QEMU guest.
//!
//! [`Machine::run`] boots a guest and starts the same test in it again. There it runs the closure
//! and ends; on the host it returns what QEMU saw. Code that touches devices goes in the closure,
//! which never runs outside the guest.

mod deadline;
mod kill;
mod mock;
mod tracee;

use std::{
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::{self, Command},
    thread,
    time::Duration,
};

use tempfile::TempDir;

pub use self::{
    deadline::Deadline,
    kill::kill_at,
    mock::{Answer, Sent, mocked},
};

const FINISHED: &str = "the guest's part has finished";
/// What Linux says of an idle CPU that QEMU's timer no longer wakes.
const LOST_TIMER: &str = "Possible timer handling issue on cpu";
const FIRST_SLOT: usize = 0x10;

/// The PCI address of the `index`th controller that was added.
pub fn address(index: usize) -> String {
    format!("0000:00:{:02x}.0", FIRST_SLOT + index)
}

/// Whether this process runs in the guest.
pub fn is_guest() -> bool {
    fs::read_to_string("/proc/cmdline").unwrap().contains("vroom.test_guest")
}

/// Runs a bash script in the guest, and returns its output. Any failing command fails the test.
#[track_caller]
pub fn shell(script: &str) -> String {
    assert!(is_guest(), "scripts may touch devices, so they run only in the guest");
    let output = Command::new("bash").args(["-euo", "pipefail", "-c", script]).output().unwrap();
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "`{script}` ended with {}:\n{out}{err}", output.status);
    out.trim_end().to_owned()
}

/// Waits until `condition` holds, for much longer than even a busy machine needs.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    for _ in 0..6000 {
        if condition() {
            return;
        }
        thread::sleep(Duration::from_millis(20));
    }
    panic!("gave up waiting until {what}");
}

/// The block device of a namespace on the `index`th controller, once the kernel has found it.
pub fn disk(index: usize, namespace: u32) -> String {
    let children =
        |path: &Path| fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    let find = || {
        let controllers = format!("/sys/bus/pci/devices/{}/nvme", address(index));
        let is_wanted = |disk: &PathBuf| {
            fs::read_to_string(disk.join("nsid")).is_ok_and(|id| id.trim() == namespace.to_string())
        };
        let found =
            children(controllers.as_ref()).flat_map(|each| children(&each)).find(is_wanted)?;
        // The multipath disk of the hidden path nvmeXcYnZ is nvmeXnZ.
        let name = found.file_name()?.to_str()?;
        let name = name.split_once('c').map_or(name.to_owned(), |(subsystem, rest)| {
            format!("{subsystem}{}", rest.trim_start_matches(char::is_numeric))
        });
        Some(format!("/dev/{name}")).filter(|node| Path::new(node).exists())
    };
    wait_until("the kernel finds the disk", || find().is_some());
    find().unwrap()
}

/// A guest with two CPUs, a 39-bit Intel IOMMU, and no drives yet.
pub struct Machine {
    options: Vec<String>,
    directory: TempDir,
    controllers: usize,
    backends: usize,
    expected_events: Vec<&'static str>,
}

/// What a guest left behind.
pub struct Outcome {
    /// What its part of the test printed.
    pub output: String,
    /// The events that QEMU traced, one a line.
    pub trace: String,
    directory: TempDir,
}

impl Outcome {
    /// How often QEMU traced this event.
    pub fn count(&self, event: &str) -> usize {
        self.trace.lines().filter(|line| line.split(' ').next() == Some(event)).count()
    }

    /// The file behind the `index`th namespace that was added.
    pub fn image(&self, index: usize) -> PathBuf {
        self.directory.path().join(format!("image{index}"))
    }
}

impl Default for Machine {
    fn default() -> Self {
        let directory = tempfile::tempdir().unwrap();
        Self {
            options: Vec::new(),
            directory,
            controllers: 0,
            backends: 0,
            expected_events: Vec::new(),
        }
    }
}

impl Machine {
    /// Adds options for `scripts/vm`.
    pub fn options(mut self, options: &[&str]) -> Self {
        self.options.extend(options.iter().map(|&option| option.to_owned()));
        self
    }

    /// Adds one of QEMU's options.
    pub fn qemu(self, flag: &str, value: &str) -> Self {
        self.options(&["--qemu", flag, "--qemu", value])
    }

    /// Has QEMU trace this event as well.
    pub fn trace(self, event: &str) -> Self {
        self.qemu("-trace", event)
    }

    /// Allows an error event that the test provokes. Any other fails it.
    pub fn expecting(mut self, event: &'static str) -> Self {
        self.expected_events.push(event);
        self
    }

    /// Allows what follows a driver's death with I/O in flight: the kernel turns bus mastering off,
    /// and the controller can neither fetch commands nor post completions.
    pub fn expecting_kills(self) -> Self {
        self.expecting("pci_nvme_err_addr_").expecting("pci_nvme_err_cfs")
    }

    /// Adds a controller. Unless `properties` say otherwise, the first has the serial `S0`.
    pub fn controller(mut self, properties: &str) -> Self {
        let (index, slot) = (self.controllers, FIRST_SLOT + self.controllers);
        self.controllers += 1;
        let device = format!("nvme,id=c{index},serial=S{index},addr={slot:#x},{properties}");
        self.qemu("-device", device.trim_end_matches(','))
    }

    /// Adds a namespace of `bytes`, in a sparse file, to the last controller.
    pub fn namespace(self, bytes: u64, properties: &str) -> Self {
        let image = self.directory.path().join(format!("image{}", self.backends));
        fs::File::create(&image).unwrap().set_len(bytes).unwrap();
        let backend = format!("file={},format=raw,discard=unmap,cache=unsafe", image.display());
        self.namespace_on(&backend, properties)
    }

    /// Adds a namespace on the given `-drive` options to the last controller.
    pub fn namespace_on(mut self, backend: &str, properties: &str) -> Self {
        let (index, controller) = (self.backends, self.controllers - 1);
        self.backends += 1;
        let device = format!("nvme-ns,bus=c{controller},drive=d{index},{properties}");
        self.qemu("-drive", &format!("if=none,id=d{index},{backend}"))
            .qemu("-device", device.trim_end_matches(','))
    }

    /// Adds a 64 MiB namespace on which every read of this 512-byte sector fails.
    pub fn namespace_with_bad_sector(self, sector: u64) -> Self {
        let rule = "file.inject-error.0";
        let backend = format!(
            "driver=raw,file.driver=blkdebug,file.image.driver=null-co,file.image.size=64M,\
        {rule}.event=read_aio,{rule}.sector={sector},{rule}.errno=5"
        );
        self.expecting("pci_nvme_err_aio")
            .expecting("pci_nvme_err_req_status")
            .namespace_on(&backend, "")
    }

    /// Adds an ordinary 64 MiB drive.
    pub fn drive(self) -> Self {
        self.controller("").namespace(64 << 20, "")
    }

    fn blank_images(&self) {
        let paths =
            (0..self.backends).map(|index| self.directory.path().join(format!("image{index}")));
        for path in paths.filter(|path| path.exists()) {
            let bytes = path.metadata().unwrap().len();
            fs::File::create(path).unwrap().set_len(bytes).unwrap();
        }
    }

    /// Runs `in_guest` as root in the guest.
    pub fn run(self, in_guest: impl FnOnce()) -> Outcome {
        if is_guest() {
            Deadline::for_this_test();
            in_guest();
            println!("{FINISHED}");
            process::exit(0);
        }
        let log = self.directory.path().join("trace");
        let machine = (self.qemu("-D", log.to_str().unwrap()))
            .trace("pci_nvme_ub_*")
            .trace("pci_nvme_err_*")
            .trace("pci_nvme_mmio_start_success");
        let mut vm = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../vm"));
        vm.args([
            "--no-build",
            "--drives",
            "0",
            "--timeout",
            "20m",
            "--append",
            "vroom.test_guest",
        ])
        .args(&machine.options)
        .arg("env")
        .args(
            env::vars()
                .filter(|(name, _)| name.starts_with("VROOM_TEST_"))
                .map(|(name, value)| format!("{name}={value}")),
        )
        .arg(env::current_exe().unwrap())
        // With more threads, the runner wakes after a minute, and upsets a count of allocations.
        .args([
            "--test-threads=1",
            "--exact",
            "--nocapture",
            thread::current().name().unwrap(),
        ]);
        let mut ran = vm.output().unwrap();
        if ran.status.code() == Some(124)
            && String::from_utf8_lossy(&ran.stderr).contains(LOST_TIMER)
        {
            // The runner would capture `eprintln`, and hide it after a pass.
            let _ =
                writeln!(io::stderr(), "a guest's CPU lost its timer, so the guest boots again");
            machine.blank_images();
            ran = vm.output().unwrap();
        }
        let [output, errors] =
            [ran.stdout, ran.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        print!("{output}{errors}");
        assert!(ran.status.success() && output.contains(FINISHED), "the guest's part failed");

        let trace = fs::read_to_string(log).unwrap();
        let outcome = Outcome { output, trace, directory: machine.directory };
        assert!(outcome.count("pci_nvme_mmio_start_success") > 0, "QEMU's tracing does not work");
        let is_complaint =
            |line: &&str| line.starts_with("pci_nvme_ub_") || line.starts_with("pci_nvme_err_");
        let is_unexpected =
            |line: &&str| !machine.expected_events.iter().any(|event| line.starts_with(event));
        let complaints: Vec<_> =
            outcome.trace.lines().filter(is_complaint).filter(is_unexpected).take(20).collect();
        assert!(complaints.is_empty(), "QEMU complains: {complaints:#?}");
        outcome
    }
}
