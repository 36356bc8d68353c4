//! Runs a part of a test inside the QEMU guest.
//!
//! [`Machine::run`] boots a guest, and starts the same test again inside it. In the guest, `run`
//! calls the closure and exits. On the host, `run` returns the guest's output and QEMU's trace.
//! Code that touches devices goes in the closure, which never runs outside the guest.

mod complaints;
mod deadline;
mod kill;
mod mock;
mod nvmet;
mod parts;
mod tracee;

use std::{
    collections::HashSet,
    env, fs,
    io::{BufRead, BufReader, Read, Seek},
    path::{Path, PathBuf},
    process::{self, Command, Stdio},
    thread,
    time::Duration,
};

use tempfile::TempDir;

use self::complaints::{CONTROLLER_STARTED, MARK_EVENT};
pub use self::{
    complaints::{announce_kill, provoking},
    deadline::Deadline,
    kill::{kill, kill_at, kill_before},
    mock::{Answer, Sent, mocked},
    nvmet::TcpTarget,
    parts::Part,
};

const FINISHED: &str = "the guest's part has finished";
const FIRST_SLOT: usize = 0x10;

/// The PCI address of the `index`th controller that was added.
pub fn address(index: usize) -> String {
    format!("0000:00:{:02x}.0", FIRST_SLOT + index)
}

/// Whether this process runs in the guest.
pub fn is_guest() -> bool {
    fs::read_to_string("/proc/cmdline").unwrap().contains("vroom.test_guest")
}

/// The value of `VROOM_TEST_KERNEL`, if it is set. It selects which of Debian's kernels the guests
/// boot: `stock` or `newest`.
pub fn debian_kernel() -> Option<String> {
    env::var("VROOM_TEST_KERNEL").ok()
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

/// Waits until `condition` returns true. The timeout is much longer than even a busy machine needs.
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
    let controllers = PathBuf::from(format!("/sys/bus/pci/devices/{}/nvme", address(index)));
    let find = || children(&controllers).find_map(|controller| disk_under(&controller, namespace));
    wait_until("the kernel finds the disk", || find().is_some());
    find().unwrap()
}

/// The block device of a namespace, if the controller with this directory in sysfs has one yet.
fn disk_under(controller: &Path, namespace: u32) -> Option<String> {
    let is_wanted = |disk: &PathBuf| {
        fs::read_to_string(disk.join("nsid")).is_ok_and(|id| id.trim() == namespace.to_string())
    };
    let found = children(controller).find(is_wanted)?;
    // With multipath, we find the hidden per-path device `nvmeXcYnZ`. The disk to use is then
    // `nvmeXnZ`.
    let name = found.file_name()?.to_str()?;
    let name = name.split_once('c').map_or(name.to_owned(), |(subsystem, rest)| {
        format!("{subsystem}{}", rest.trim_start_matches(char::is_numeric))
    });
    Some(format!("/dev/{name}")).filter(|node| Path::new(node).exists())
}

fn children(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// A guest with two CPUs, a 39-bit Intel IOMMU, and no drives yet.
pub struct Machine {
    options: Vec<String>,
    directory: TempDir,
    controllers: usize,
    backends: usize,
    expected_events: Vec<&'static str>,
}

/// The results of a guest's run: its output, QEMU's trace, and the namespaces' image files.
pub struct Outcome {
    /// What the guest's part of the test printed.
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
        image(&self.directory, index)
    }
}

fn image(directory: &TempDir, index: usize) -> PathBuf {
    directory.path().join(format!("image{index}"))
}

/// What one boot has printed and traced.
struct Boot {
    has_finished: bool,
    output: String,
    trace: String,
}

/// Ends the test in the guest, in a way that the host recognises as success.
fn finish() -> ! {
    println!("{FINISHED}");
    process::exit(0)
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

    /// Allows an error event, given by its whole name, throughout the test. Any other error event
    /// fails the test, unless it is [provoked](provoking) or follows a [kill](announce_kill).
    pub fn expecting(mut self, event: &'static str) -> Self {
        self.expected_events.push(event);
        self
    }

    /// Adds an NVMe controller. Unless `properties` set a serial number, the first controller's is
    /// `S0`.
    pub fn controller(mut self, properties: &str) -> Self {
        let index = self.controllers;
        let slot = FIRST_SLOT + index;
        self.controllers += 1;
        let device = format!("nvme,id=c{index},serial=S{index},addr={slot:#x},{properties}");
        self.qemu("-device", device.trim_end_matches(','))
    }

    /// Adds a namespace of `bytes`, in a sparse file, to the last controller.
    pub fn namespace(self, bytes: u64, properties: &str) -> Self {
        let backend = self.new_image(bytes);
        self.namespace_on(&backend, properties)
    }

    /// Like [`namespace`](Self::namespace), with one of QEMU's throttling limits, such as
    /// `iops-write=10`.
    pub fn throttled_namespace(self, bytes: u64, limit: &str) -> Self {
        let backend = format!("{},throttling.{limit}", self.new_image(bytes));
        self.namespace_on(&backend, "")
    }

    /// Makes the file for the next namespace, and returns its `-drive` options.
    fn new_image(&self, bytes: u64) -> String {
        let image = image(&self.directory, self.backends);
        fs::File::create(&image).unwrap().set_len(bytes).unwrap();
        format!("file={},format=raw,discard=unmap,cache=unsafe", image.display())
    }

    /// Adds a namespace on the given `-drive` options to the last controller.
    pub fn namespace_on(mut self, backend: &str, properties: &str) -> Self {
        let index = self.backends;
        let controller = self.controllers - 1;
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
        let paths = (0..self.backends).map(|index| image(&self.directory, index));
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
            finish();
        }
        let Boot { has_finished, output, trace } = self.boot(&[]);
        assert!(has_finished, "the guest's part failed");
        let complaints = self.complaints(&trace);
        assert!(complaints.is_empty(), "QEMU complains: {complaints:#?}");
        Outcome { output, trace, directory: self.directory }
    }

    /// The unexpected error events in QEMU's trace. For each part of the test, only the first
    /// occurrence of each kind of event is listed.
    fn complaints(&self, trace: &str) -> Vec<String> {
        let mut seen = HashSet::new();
        let mut found = complaints::unexpected(trace, &self.expected_events);
        found.retain(|complaint| seen.insert((complaint.part, complaint.line.split(' ').next())));
        found.iter().map(|complaint| format!("{} {}", complaint.part, complaint.line)).collect()
    }

    /// Runs this test in a new guest, on blank drives. `settings` are `NAME=value` pairs to add to
    /// the test's environment.
    fn boot(&self, settings: &[String]) -> Boot {
        let (output, errors) = self.run_guest(settings);
        print!("{output}{errors}");
        let has_finished = output.contains(FINISHED);
        let trace = fs::read(self.directory.path().join("trace")).unwrap_or_default();
        let trace = String::from_utf8_lossy(&trace).into_owned();
        assert!(
            !has_finished || self.controllers == 0 || trace.contains(CONTROLLER_STARTED),
            "QEMU's tracing does not work"
        );
        Boot { has_finished, output, trace }
    }

    /// Returns the guest's standard output and standard error.
    fn run_guest(&self, settings: &[String]) -> (String, String) {
        self.blank_images();
        let mut errors = tempfile::tempfile().unwrap();
        let mut vm = self.command(settings);
        let mut vm = vm.stdout(Stdio::piped()).stderr(errors.try_clone().unwrap()).spawn().unwrap();
        let mut output = String::new();
        for line in BufReader::new(vm.stdout.take().unwrap()).split(b'\n') {
            output += &(String::from_utf8_lossy(&line.unwrap()) + "\n");
            if output.lines().next_back().is_some_and(|line| line.contains(parts::FAILED)) {
                // The panic's message takes a moment to come through on standard error.
                thread::sleep(Duration::from_secs(1));
                Command::new("kill").arg(vm.id().to_string()).status().unwrap();
            }
        }
        vm.wait().unwrap();
        let mut bytes = Vec::new();
        errors.rewind().and_then(|()| errors.read_to_end(&mut bytes)).unwrap();
        (output, String::from_utf8_lossy(&bytes).into_owned())
    }

    fn command(&self, settings: &[String]) -> Command {
        let mut vm = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../vm"));
        vm.args([
            "--no-build",
            "--drives",
            "0",
            "--timeout",
            "20m",
            "--append",
            "vroom.test_guest",
        ]);
        vm.args(debian_kernel().map(|kernel| format!("--{kernel}-kernel"))).args(&self.options);
        vm.args(["--qemu", "-D", "--qemu"]).arg(self.directory.path().join("trace"));
        for event in ["pci_nvme_ub_*", "pci_nvme_err_*", CONTROLLER_STARTED, MARK_EVENT] {
            vm.args(["--qemu", "-trace", "--qemu", event]);
        }
        let inherited = env::vars().filter(|(name, _)| name.starts_with("VROOM_TEST_"));
        vm.arg("env").args(inherited.map(|(name, value)| format!("{name}={value}"))).args(settings);
        // Use one test thread. With more threads, the test runner wakes after a minute to report a
        // slow test, which would disturb the tests that count allocations.
        vm.arg(env::current_exe().unwrap()).args(["--test-threads=1", "--exact", "--nocapture"]);
        vm.arg("--include-ignored").arg(thread::current().name().unwrap());
        vm
    }
}
