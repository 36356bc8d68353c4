//! `vroomctl serve`, in one boot. `VROOM_TEST_SERVE=full` makes each part longer.

mod durability;
mod footprint;
mod load;
mod storage;
mod takeover;

use std::{
    env, fs,
    io::{BufRead, BufReader},
    process::Child,
    time::Instant,
};

use vroom_guest::{Machine, shell};

use crate::{A, common::*};

const GUEST_MIB: u64 = 448;
const DMA_MIB: u64 = 48;

/// `quick`, unless the full run was asked for.
fn scaled<T>(quick: T, full: T) -> T {
    if env::var("VROOM_TEST_SERVE").is_ok_and(|it| it == "full") { full } else { quick }
}

struct Server {
    child: Child,
    disk: String,
}

impl Server {
    /// Returns once the device is usable.
    #[track_caller]
    fn start(arguments: &str) -> Self {
        let (mut child, mut line) =
            (command(&format!("serve {arguments}")).spawn().unwrap(), String::new());
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        if !line.starts_with("/dev/ublkb") {
            panic!(
                "serve {arguments}: {line}{}",
                Run::from(child.wait_with_output().unwrap()).stderr
            );
        }
        Self { child, disk: line.trim_end().into() }
    }

    fn sysfs_path(&self, file: &str) -> String {
        format!("/sys/class/block/{}/{file}", self.disk.trim_start_matches("/dev/"))
    }

    fn sysfs(&self, file: &str) -> String {
        fs::read_to_string(self.sysfs_path(file)).unwrap().trim().into()
    }

    /// Kills it, and starts the next without waiting for its end.
    #[track_caller]
    fn restart(mut self, arguments: &str) -> Self {
        self.child.kill().unwrap();
        let next = Self::start(arguments);
        assert_eq!(next.disk, self.kill());
        next
    }

    fn kill(mut self) -> String {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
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

/// Returns the kernel's own block device.
fn unbind() -> String {
    json(&format!("unbind {A}"));
    vroom_guest::disk(0, 1)
}

#[test]
fn a_served_drive_is_real_storage() {
    // Whether so small a machine can spare hugepages later depends on what has just been freed.
    let (memory, pool) = (format!("{GUEST_MIB}M"), format!("hugepages={}", DMA_MIB / 2));
    let machine =
        Machine::default().expecting_kills().options(&["--memory", &memory, "--append", &pool]);
    machine.controller("").namespace(2 << 30, "").run(|| {
        let parts: [(&str, fn()); 10] = [
            ("refusals", storage::what_cannot_be_served_is_refused),
            ("file systems", storage::file_systems_and_programs_run_on_it),
            ("faults", storage::limits_and_errors_reach_the_kernel),
            ("protection", storage::protected_namespaces_are_plain_blocks),
            ("kills", takeover::a_load_outlives_its_servers),
            ("odd moments", takeover::a_server_can_die_at_odd_moments),
            ("objections", takeover::a_drive_that_may_have_lost_writes_is_not_taken_over),
            ("power cuts", durability::what_was_synced_survives_a_power_cut),
            ("memory", footprint::it_needs_no_memory_and_no_time_when_idle),
            ("allocations", footprint::the_io_path_allocates_nothing),
        ];
        let only = env::var("VROOM_TEST_SERVE_PARTS").unwrap_or_default();
        for (name, part) in
            parts.into_iter().filter(|(name, _)| only.is_empty() || only.contains(name))
        {
            let started = Instant::now();
            part();
            println!("{name}: {:.1?}", started.elapsed());
        }
        let complaints = shell("dmesg | grep -E -A20 'WARNING:|BUG:|Oops' || true");
        assert_eq!(complaints + &shell("ls /dev | grep 'ublk[bc]' || true"), "");
    });
}
