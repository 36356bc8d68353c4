//! The kernel's page cache, partitions and write pointers stay correct after our commands.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::FileExt,
    process::Stdio,
};

use vroom_guest::{Answer, Sent, disk, mocked, shell, wait_until};

use super::{PLAIN, ZONED};
use crate::common::*;

fn first_byte(device: &File) -> u8 {
    let mut byte = [0];
    device.read_exact_at(&mut byte, 0).unwrap();
    byte[0]
}

/// Runs `vroomctl write` with `data` at `offset`, and opens the first partition once vroomctl has
/// claimed the drive. Returns the finished run and the open partition.
fn write_with_partition_open(node: &str, offset: &str, data: &[u8]) -> (Run, File) {
    let mut write = command(&format!("write {node} --offset {offset} --destroy S0"));
    let mut write = write.stdin(Stdio::piped()).spawn().unwrap();
    // Writing more than the pipe holds blocks until vroomctl reads, which it does only after
    // claiming the drive.
    let (start, rest) = data.split_at(data.len() / 2);
    write.stdin.as_mut().unwrap().write_all(start).unwrap();
    let partition = File::open(format!("{node}p1")).unwrap();
    first_byte(&partition);
    write.stdin.take().unwrap().write_all(rest).unwrap();
    (write.wait_with_output().unwrap().into(), partition)
}

pub fn an_open_partition_forgets_its_cache() {
    let node = disk(PLAIN, 1);
    shell(&format!("echo 2048,4M | sfdisk -q {node}"));
    // The partition starts at 1 MiB, in the second half of this write.
    let (run, partition) = write_with_partition_open(&node, "256k", &[7; 1 << 20]);
    run.succeeds();
    assert_eq!(first_byte(&partition), 7);
    drop(partition);

    let (run, partition) = write_with_partition_open(&node, "0", &[0; 1 << 20]);
    run.exits(1, &["keeps the old partitions", "--rereadpt"]);
    drop(partition);
    shell(&format!("blockdev --rereadpt {node}"));
}

pub fn a_read_finds_what_was_not_synced() {
    let node = disk(PLAIN, 1);
    let writer = File::options().write(true).open(&node).unwrap();
    writer.write_all_at(&[1; 4096], 8 << 20).unwrap();
    vroomctl(&format!("read {node} --offset 8m --length 4k --output /run/back")).succeeds();
    assert_eq!(fs::read("/run/back").unwrap(), [1; 4096]);

    writer.write_all_at(&[2; 4096], 8 << 20).unwrap();
    json(&format!("passthru io {node} -O 2 -n 1 --cdw10 16384 -l 512 -r --input-file /run/back"));
    assert_eq!(fs::read("/run/back").unwrap(), [2; 512]);
}

pub fn a_read_only_disk_is_not_written() {
    let node = disk(PLAIN, 1);
    shell(&format!("blockdev --setro {node}"));
    for command in ["zero NODE --all", "format NODE", "passthru io NODE -O 8 -n 1"] {
        let command = format!("{} --destroy S0", command.replace("NODE", &node));
        vroomctl(&command).exits(3, &["is read-only", "--setrw"]);
    }
    shell(&format!("blockdev --setrw {node}"));
    json(&format!("zero {node} --offset 0 --length 4k --destroy S0"));
}

pub fn the_kernel_knows_the_write_pointers() {
    let node = disk(ZONED, 1);
    wait_until("the generic node is there", || fs::exists(node.replace("nvme", "ng")).unwrap());
    let kernel_writes_at_start =
        || shell(&format!("dd if=/dev/zero of={node} bs=4k count=1 oflag=direct status=none"));
    let states = || {
        let report = json(&format!("zone report {node} --descs 2"));
        [0, 1].map(|zone| report["zones"][zone]["state"].as_str().unwrap().to_owned())
    };
    let change = |command: &str| json(&format!("{command} {node} --destroy S2"));

    kernel_writes_at_start();
    for erase in ["zone reset --start-lba 0", "zone reset --select-all"] {
        change(erase);
        kernel_writes_at_start();
    }
    // QEMU cannot format a zoned namespace. So nvme-cli resets the zones behind the kernel's back,
    // as a format would, and a mock answers the Format NVM command.
    shell(&format!(
        "nvme io-passthru {} -n 1 --opcode 0x79 --cdw13 0x104",
        node.replace("nvme", "ng")
    ));
    let formats = |sent: &Sent| match sent.opcode {
        0x80 => Answer::Made(0, Vec::new()),
        _ => Answer::Real(&[]),
    };
    Run::from(mocked(&mut command(&format!("format {node} --destroy S2")), formats).0).succeeds();
    kernel_writes_at_start();

    for (command, expected) in [("close", "CLOSED"), ("open", "EXP_OPENED"), ("finish", "FULL")] {
        change(&format!("zone {command} --select-all"));
        assert_eq!(states(), [expected, "EMPTY"]);
    }
    change("zone reset --start-lba 0");

    fs::write("/run/block", [1; 4096]).unwrap();
    for write in
        ["write --offset 0 --input /run/block", "bench --rw write", "passthru io -O 8 -n 1"]
    {
        vroomctl(&format!("{write} {node} --destroy S2")).exits(3, &["write pointers", "bind"]);
    }
    kernel_writes_at_start();
}
