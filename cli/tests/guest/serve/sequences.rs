//! Random sequences of what an administrator might do with two ports of one namespace.
//!
//! The test knows nothing of what should be refused. It tries each step, mounts every block device
//! that turns up, and checks that no file that was synced goes missing.

use std::{
    collections::BTreeMap,
    env,
    fs::{self, File},
    io::Write,
    path::Path,
    process::Command,
    thread::{self, JoinHandle},
};

use vroom_guest::{disk, shell};

use super::{Server, scaled, with_other_run};
use crate::{A, B, common::*};

/// A mounted block device that is backed by the namespace under test.
struct Mount {
    point: String,
    /// The thread of a write that was started while the device had no server. The thread returns
    /// the number of the file that it wrote, if that file was synced.
    pending_write: Option<JoinHandle<Option<u32>>>,
}

/// How the server of a block device was started.
struct HowServed {
    port: &'static str,
    has_other_run: bool,
}

struct World {
    random: fastrand::Rng,
    /// The numbers of the files that have been synced, and so must exist on the namespace.
    synced: Vec<u32>,
    files_started: u32,
    has_file_system: bool,
    servers: Vec<(Server, HowServed)>,
    /// The block devices that wait for a server. This map and `mounts` are keyed by device node.
    waiting: BTreeMap<String, HowServed>,
    mounts: BTreeMap<String, Mount>,
    /// How often each step has had an effect.
    done: BTreeMap<&'static str, usize>,
}

fn content(number: u32) -> String {
    format!("file {number}\n").repeat(500)
}

fn write_and_sync(point: &str, number: u32) -> Option<u32> {
    let mut file = File::create(format!("{point}/{number}")).ok()?;
    file.write_all(content(number).as_bytes()).ok()?;
    file.sync_all().and_then(|()| File::open(point)?.sync_all()).ok().map(|()| number)
}

fn vroomctl_in(has_other_run: bool, arguments: &str) -> Command {
    println!("  vroomctl {arguments}{}", if has_other_run { ", with another /run" } else { "" });
    if has_other_run { with_other_run("", arguments) } else { command(arguments) }
}

impl World {
    fn any_port(&mut self) -> &'static str {
        self.random.choice([A, B]).unwrap()
    }

    fn sometimes(&mut self) -> bool {
        self.random.u8(..4) == 0
    }

    /// Returns whether the command succeeded. Any outcome other than success or a refusal fails the
    /// test.
    fn try_command(&mut self, arguments: &str) -> bool {
        let run = Run::from(vroomctl_in(self.sometimes(), arguments).output().unwrap());
        assert!(matches!(run.status, Some(0 | 2 | 3)), "{arguments}: {}", run.stderr);
        run.status == Some(0)
    }

    fn bind(&mut self) -> bool {
        let ports = if self.sometimes() { self.any_port().into() } else { format!("{A} {B}") };
        self.try_command(&format!("bind {ports} --page-size 4k"))
    }

    fn unbind(&mut self) -> bool {
        let port = self.any_port();
        let has_unbound = self.try_command(&format!("unbind {port}"));
        if has_unbound {
            disk(usize::from(port == B), 1);
        }
        has_unbound
    }

    fn erase(&mut self) -> bool {
        let port = self.any_port();
        let has_erased = self.try_command(&format!("format {port} --destroy S0"));
        if has_erased {
            assert!(self.mounts.is_empty() && self.waiting.is_empty(), "erased while in use");
            self.synced.clear();
            self.has_file_system = false;
        }
        has_erased
    }

    fn serve(&mut self) -> bool {
        // Usually, serve a waiting device with the same command as before.
        let same_again = self.waiting.values().next().map(|how| (how.port, how.has_other_run));
        let (port, has_other_run) = match same_again {
            Some(same) if !self.sometimes() => same,
            _ => (self.any_port(), self.sometimes()),
        };
        let mut serve = vroomctl_in(has_other_run, &format!("serve {port} --destroy S0"));
        let server = match Server::try_start(&mut serve) {
            Ok(server) => server,
            Err(refusal) => {
                refusal.exits(3, &[]);
                return false;
            }
        };
        if self.waiting.remove(&server.disk).is_some() {
            *self.done.entry("takeover").or_default() += 1;
            self.finish_pending_write(&server.disk.clone(), true);
        }
        self.servers.push((server, HowServed { port, has_other_run }));
        true
    }

    fn finish_pending_write(&mut self, node: &str, must_succeed: bool) {
        let pending = self.mounts.get_mut(node).and_then(|mount| mount.pending_write.take());
        if let Some(written) = pending.map(|write| write.join().unwrap()) {
            assert!(written.is_some() || !must_succeed, "a write failed through a takeover");
            self.synced.extend(written);
        }
    }

    fn kill(&mut self) -> bool {
        let Some((server, how)) = self.servers.pop() else { return false };
        self.waiting.insert(server.kill(), how);
        true
    }

    fn stop(&mut self) -> bool {
        let is_unmounted = |(server, _): &mut (Server, _)| !self.mounts.contains_key(&server.disk);
        self.servers.pop_if(is_unmounted).map(|(server, _)| server.stop().succeeds()).is_some()
    }

    fn give_up(&mut self) -> bool {
        let served = self.servers.iter().map(|(server, _)| &server.disk);
        let Some(node) = self.waiting.keys().chain(served).next().cloned() else { return false };
        let has_given_up = self.try_command(&format!("serve {node} --give-up"));
        assert_eq!(has_given_up, self.waiting.remove(&node).is_some());
        if has_given_up {
            self.finish_pending_write(&node, false);
            self.unmount_node(&node);
        }
        has_given_up
    }

    /// The block devices through which the namespace can be accessed: the kernel's NVMe disks, and
    /// our ublk devices that have a server.
    fn ways_in(&self) -> Vec<String> {
        let names = fs::read_dir("/sys/block").unwrap().flatten().map(|entry| entry.path());
        let is_ours = |disk: &Path| {
            fs::read_to_string(disk.join("device/serial")).is_ok_and(|serial| serial.trim() == "S0")
        };
        let nodes = names
            .filter(|disk| is_ours(disk))
            .map(|disk| Path::new("/dev").join(disk.file_name().unwrap()));
        let kernels = nodes.filter(|node| node.exists()).map(|node| node.display().to_string());
        kernels.chain(self.servers.iter().map(|(server, _)| server.disk.clone())).collect()
    }

    fn mount(&mut self) -> bool {
        let before = self.mounts.len();
        for node in self.ways_in() {
            let point = node.replace("/dev/", "/run/mnt-");
            let mkfs = if self.has_file_system { "true" } else { "mkfs.ext4 -qF -b 4096" };
            let mount =
                format!("mkdir -p {point}; {mkfs} {node} && mount {node} {point} || echo no");
            if self.mounts.contains_key(&node) || shell(&mount) == "no" {
                continue;
            }
            println!("  mounted {node}");
            self.has_file_system = true;
            for &number in &self.synced {
                let found = fs::read_to_string(format!("{point}/{number}"));
                assert!(found.is_ok_and(|found| found == content(number)), "file {number} is lost");
            }
            self.mounts.insert(node, Mount { point, pending_write: None });
        }
        assert!(self.mounts.len() <= 1, "the file system is mounted twice");
        self.mounts.len() > before
    }

    fn write(&mut self) -> bool {
        let Some((node, mount)) = self.mounts.iter_mut().next() else { return false };
        self.files_started += 1;
        let number = self.files_started;
        if !self.waiting.contains_key(node) {
            self.synced.push(write_and_sync(&mount.point, number).expect("the write works"));
        } else if mount.pending_write.is_none() {
            let point = mount.point.clone();
            mount.pending_write = Some(thread::spawn(move || write_and_sync(&point, number)));
        }
        true
    }

    fn unmount(&mut self) -> bool {
        let node = self.mounts.keys().find(|&node| !self.waiting.contains_key(node)).cloned();
        node.map(|node| self.unmount_node(&node)).is_some()
    }

    fn unmount_node(&mut self, node: &str) {
        if let Some(mount) = self.mounts.remove(node) {
            shell(&format!("umount {}", mount.point));
        }
    }

    /// The next step towards having a served device mounted, or `None` if one is. Purely random
    /// steps would leave the drive with the kernel most of the time, where little can go wrong.
    fn next_towards_serving(&self) -> Option<&'static str> {
        let kernel_has_a_disk = self.ways_in().len() > self.servers.len();
        match (kernel_has_a_disk, self.mounts.is_empty()) {
            (true, false) => Some("unmount"),
            (true, true) => Some("bind"),
            (false, _) if self.servers.is_empty() => Some("serve"),
            (false, true) => Some("mount"),
            (false, false) => None,
        }
    }

    /// Unmounts and removes all served devices, unbinds both ports, and reads all files through the
    /// kernel's driver.
    fn finish(&mut self) {
        while self.unmount() || self.stop() || self.give_up() {}
        json(&format!("unbind {A} {B}"));
        disk(0, 1);
        assert!(self.mount());
        self.unmount();
    }
}

type Step = (&'static str, fn(&mut World) -> bool);

/// Each step, with its weight in the random choice of the next step.
const STEPS: [(Step, usize); 10] = [
    (("bind", World::bind), 2),
    (("unbind", World::unbind), 3),
    (("erase", World::erase), 1),
    (("serve", World::serve), 3),
    (("kill", World::kill), 3),
    (("stop", World::stop), 1),
    (("give-up", World::give_up), 1),
    (("mount", World::mount), 4),
    (("write", World::write), 5),
    (("unmount", World::unmount), 2),
];

pub fn no_sequence_loses_a_synced_file() {
    (0..2).for_each(|port| drop(disk(port, 1)));
    let seed = env::var("VROOM_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut world = World {
        random: fastrand::Rng::with_seed(seed),
        synced: Vec::new(),
        files_started: 0,
        has_file_system: false,
        servers: Vec::new(),
        waiting: BTreeMap::new(),
        mounts: BTreeMap::new(),
        done: BTreeMap::new(),
    };
    let weighted: Vec<_> = STEPS.iter().flat_map(|&(step, weight)| vec![step; weight]).collect();
    for index in 0..scaled(60, 300) {
        let guided = world.next_towards_serving().filter(|_| world.random.u8(..3) == 0);
        let guided = weighted.iter().find(|(name, _)| Some(*name) == guided);
        let (name, step) = *guided.or_else(|| world.random.choice(&weighted)).unwrap();
        println!("step {index}: {name}");
        let had_effect = step(&mut world);
        *world.done.entry(name).or_default() += usize::from(had_effect);
    }
    world.finish();
    println!("with an effect: {:?}", world.done);
    for step in ["bind", "serve", "kill", "takeover", "mount", "write"] {
        assert!(world.done.get(step) > Some(&0), "this seed has never got to {step}");
    }
}
