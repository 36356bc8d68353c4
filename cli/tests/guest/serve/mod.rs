//! Tests of `vroomctl serve`, grouped into two boots of the guest. `VROOM_TEST_SERVE=full` makes
//! each test longer.

mod containers;
mod durability;
mod footprint;
mod load;
mod ports;
mod sequences;
mod storage;
mod swap;
mod takeover;

use std::{
    env, fs,
    io::{BufRead, BufReader},
    process::{Child, Command},
};

use vroom_guest::{Machine, Part, debian_kernel, shell};

use crate::{A, behind, common::*};

const GUEST_MIB: u64 = 448;
const DMA_MIB: u64 = 48;

/// Returns `full` if `VROOM_TEST_SERVE=full` is set, and `quick` otherwise.
fn scaled<T>(quick: T, full: T) -> T {
    if env::var("VROOM_TEST_SERVE").is_ok_and(|mode| mode == "full") { full } else { quick }
}

struct Server {
    child: Child,
    disk: String,
}

impl Server {
    /// Starts `vroomctl serve` with `arguments`, and returns once its block device is usable.
    #[track_caller]
    fn start(arguments: &str) -> Self {
        Self::try_start(&mut command(&format!("serve {arguments}")))
            .unwrap_or_else(|refusal| panic!("serve {arguments}: {}", refusal.stderr))
    }

    /// Starts a server. If it exits without printing a device, returns its output as the error.
    fn try_start(command: &mut Command) -> Result<Self, Run> {
        let mut child = command.spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        if !line.starts_with("/dev/ublkb") {
            return Err(child.wait_with_output().unwrap().into());
        }
        Ok(Self { child, disk: line.trim_end().into() })
    }

    /// Reads the next line from the server's standard error.
    fn says(&mut self) -> String {
        let mut line = String::new();
        // Buffer only one byte. A larger buffer would read past the end of the line, and lose those
        // bytes when it is dropped.
        let mut errors = BufReader::with_capacity(1, self.child.stderr.as_mut().unwrap());
        errors.read_line(&mut line).unwrap();
        line
    }

    fn sysfs_path(&self, file: &str) -> String {
        format!("/sys/class/block/{}/{file}", self.disk.trim_start_matches("/dev/"))
    }

    fn sysfs(&self, file: &str) -> String {
        fs::read_to_string(self.sysfs_path(file)).unwrap().trim().into()
    }

    /// Kills the server, and starts the next one without waiting for the first to exit.
    #[track_caller]
    fn restart(mut self, arguments: &str) -> Self {
        vroom_guest::announce_kill();
        self.child.kill().unwrap();
        let next = Self::start(arguments);
        self.child.wait().unwrap();
        assert_eq!(next.disk, self.disk);
        next
    }

    fn kill(mut self) -> String {
        vroom_guest::kill(&mut self.child);
        self.disk
    }

    #[track_caller]
    fn stop(self) -> Run {
        let run = signal(self.child, "TERM");
        assert!(!fs::exists(&self.disk).unwrap(), "{}", run.stderr);
        run
    }
}

fn bind(options: &str) {
    json(&format!("bind {A} --memory {DMA_MIB}m {options}"));
}

/// Unbinds the drive, and returns the kernel's own block device.
fn unbind() -> String {
    json(&format!("unbind {A}"));
    vroom_guest::disk(0, 1)
}

/// A command that runs vroomctl as if in a container, with a `/run/vroom` of its own. The shell
/// commands in `script` run first, and may hide more of the machine from vroomctl.
fn with_other_run(script: &str, arguments: &str) -> Command {
    let script = format!(
        "mkdir -p /run/vroom /run/container; mount --bind /run/container /run/vroom; {script}
        exec \"$0\" \"$@\""
    );
    behind(&["unshare", "--mount", "sh", "-ec", &script], arguments)
}

/// Fails if a ublk device remains, as it would if a part of the test had left it mounted.
fn ensure_no_device_is_left() {
    assert_eq!(shell("ls /dev | grep 'ublk[bc]' || true"), "");
}

/// Whether the guest's kernel has ublk. Debian 12's stock kernel does not.
fn has_ublk() -> bool {
    debian_kernel().as_deref() != Some("stock")
}

fn load_ublk() {
    shell("test -e /dev/ublk-control || modprobe ublk_drv");
}

/// Makes a [`Part`] that, at its end, checks that no ublk device is left.
macro_rules! part {
    ($name:literal, $work:path) => {
        ($name, || {
            load_ublk();
            $work();
            ensure_no_device_is_left();
        })
    };
}

#[test]
fn a_served_drive_is_real_storage() {
    // Reserve the hugepages at boot. Later, whether so small a guest can spare them depends on what
    // has just been freed.
    let pool = format!("hugepages={}", DMA_MIB / 2);
    // Debian's kernels take more memory for themselves.
    let memory = format!("{}M", GUEST_MIB + debian_kernel().map_or(0, |_| 192));
    let machine = Machine::default().options(&["--memory", &memory, "--append", &pool]);
    let machine = machine.controller("").namespace(2 << 30, "");
    if !has_ublk() {
        return machine.run_parts(&[("no ublk", storage::a_kernel_without_ublk_is_named)]);
    }
    let mut parts: Vec<Part> = vec![
        part!("refusals", storage::what_cannot_be_served_is_refused),
        part!("file systems", storage::file_systems_and_programs_run_on_it),
        part!("faults", storage::limits_and_errors_reach_the_kernel),
        part!("lost namespace", storage::a_namespace_that_goes_fails_all_io),
        part!("protection", storage::protected_namespaces_are_plain_blocks),
        part!("kills", takeover::a_load_outlives_its_servers),
        part!("odd moments", takeover::a_server_can_die_at_odd_moments),
        part!("objections", takeover::a_drive_that_may_have_lost_writes_is_not_taken_over),
        part!("replaced image", takeover::a_replaced_image_is_not_taken_over),
        part!("stray signals", takeover::a_stray_signal_does_not_end_a_server),
        part!("missing record", containers::a_waiting_device_is_seen_without_its_record),
        part!("mount namespace", containers::a_server_keeps_no_mount_alive),
        part!("pid namespace", containers::a_hidden_user_keeps_the_device),
        part!("power cuts", durability::what_was_synced_survives_a_power_cut),
        part!("memory", footprint::it_needs_no_memory_and_no_time_when_idle),
        // These two parts come last, because their effects on the guest are permanent. After the
        // first, the test's process ignores some signals. After the second, a swap area that no
        // longer works stays enabled.
        part!("allocations", footprint::the_io_path_allocates_nothing),
        part!("swap", swap::nothing_of_ours_waits_for_swap_on_the_device),
    ];
    if debian_kernel().is_some() {
        parts.insert(0, part!("partition scan", takeover::a_server_can_die_in_the_partition_scan));
    }
    machine.run_parts(&parts);
}

#[test]
fn a_second_port_is_no_second_way_in() {
    let port = "subsys=s,serial=S0";
    let machine = Machine::default().qemu("-device", "nvme-subsys,id=s").controller(port);
    let machine = machine.namespace(32 << 20, "shared=on").controller(port).drive();
    let mut parts: Vec<Part> = vec![
        ("writer", ports::unbind_waits_for_a_writer_on_the_other_port),
        ("phys writer", ports::a_killed_phys_writer_keeps_the_other_port_unused),
    ];
    if has_ublk() {
        parts.extend::<[Part; _]>([
            part!("server", ports::unbind_waits_for_a_device_on_the_other_port),
            part!("kernel's port", ports::a_namespace_that_the_kernel_reaches_is_not_served),
            part!("sequences", sequences::no_sequence_loses_a_synced_file),
        ]);
    }
    machine.run_parts(&parts);
}
