//! Tests of a served block device, as seen by the programs that use it.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    os::{
        linux::net::SocketAddrExt,
        unix::{fs::FileExt, net},
    },
};

use rustix::io::Errno;
use vroom_guest::shell;

use super::{
    Server, bind,
    load::{Block, open_direct},
    scaled, unbind, with_other_run,
};
use crate::{A, as_nobody, common::*};

pub fn a_kernel_without_ublk_is_named() {
    vroom_guest::disk(0, 1);
    vroomctl("serve emu").exits(3, &["no ublk driver", "Linux 6.12 or later"]);
    vroomctl("doctor").prints(&["no ublk driver"]);
}

pub fn a_namespace_that_goes_fails_all_io() {
    let mut server = Server::start("emu,size=4m,fault=vanish_namespace@20");
    let disk = open_direct(&server.disk);
    let mut block = Block::of(1);
    let errno = |failed: std::io::Result<()>| Errno::from_io_error(&failed.unwrap_err());
    assert_eq!(errno((0..20).try_for_each(|_| disk.write_all_at(&block.0, 0))), Some(Errno::IO));
    assert_eq!(errno(disk.sync_all()), Some(Errno::IO));
    assert_eq!(errno(disk.read_exact_at(&mut block.0, 0)), Some(Errno::IO));
    assert!(server.says().contains("the namespace is gone"));
    drop(disk);
    server.stop().exits(1, &[]);
}

pub fn what_cannot_be_served_is_refused() {
    let disk = vroom_guest::disk(0, 1);
    vroomctl(&format!("serve {disk} --read-only")).exits(3, &["block device already", &disk]);
    vroomctl("serve emu,fault=zoned").exits(3, &["cannot serve", "zoned"]);
    vroomctl("serve emu,lba=8k").exits(3, &["up to 4096 bytes"]);
    vroomctl("serve emu,queues=1 --queues 2").exits(2, &["the drive has", "at most 1"]);
    vroomctl("serve emu --queues 3").exits(2, &["CPUs", "at most 2"]);
    vroomctl("serve emu --give-up").exits(2, &["no block device waits"]);
    // A newer ublk is accepted because of the features that it reports, whatever the kernel's
    // version number.
    if vroom_guest::debian_kernel().is_none() {
        let as_6_5 =
            "echo 6.5.0 >/run/release; mount --bind /run/release /proc/sys/kernel/osrelease";
        let refusal = Server::try_start(&mut with_other_run(as_6_5, "serve emu")).err().unwrap();
        refusal.exits(3, &["too old", "Linux 6.12 or later"]);
    }
    as_nobody("serve emu").exits(3, &["CAP_SYS_ADMIN", "sudo"]);
    as_nobody("doctor").prints(&["ublk", "`vroomctl serve` with sudo"]);
}

pub fn file_systems_and_programs_run_on_it() {
    shell(&format!("echo 'size=64M\nsize=320M' | sfdisk --quiet {}", vroom_guest::disk(0, 1)));
    bind("");
    vroomctl(&format!("serve {A}")).exits(3, &["would destroy data"]);
    let mut server = Server::start(&format!("{A} --destroy S0 --queues 2 --backend vfio"));
    let disk = server.disk.clone();
    let mib = scaled(4, 12);
    assert_eq!([server.sysfs("queue/write_cache"), server.sysfs("queue/fua")], ["write back", "1"]);
    // With `VROOM_TEST_SERVE=full`, each file system is also filled to its last block.
    let fill =
        scaled("true", "(cat /dev/zero 2>&1 >zeroes || :) | grep 'No space'; sync -f .; rm zeroes");
    shell(&format!(
        "mkfs.ext4 -qF {disk}p1; mkfs.xfs -qf {disk}p2; mkdir -p /run/{{1,2}}
        head -c {mib}M /dev/urandom > /run/random
        for n in 1 2; do
            mount {disk}p$n /run/$n; cd /run/$n
            cp /run/random kept; cp kept gone; split -b 100k kept part; sync -f .; rm gone
            {fill}
            sync -f .; fstrim -v . | grep -v ' 0 B'
        done
        fio --name=verify --filename={disk} --offset=1g --offset_increment=64m --size={mib}m --numjobs=2 \
            --cpus_allowed=0,1 --cpus_allowed_policy=split --rw=randwrite --bsrange=512-256k --direct=1 \
            --ioengine=libaio --iodepth=32 --verify=crc32c --verify_state_save=0 >/dev/null
        for n in {{1..{}}}; do
            echo 'begin; create table if not exists t (a primary key, b);
                insert into t select random(), randomblob(500) from generate_series(1, 20); commit;'
        done | sqlite3 -bail /run/1/db",
        scaled(10, 500)
    ));
    for command in [format!("unbind {A}"), format!("bind {A}"), format!("serve {A} --read-only")] {
        vroomctl(&command).exits(3, &["in use", &format!("served as {disk}")]);
    }

    // After a signal, the device stays until its last user has gone.
    let opened = File::open(&disk).unwrap();
    shell(&format!("kill -INT {}", server.child.id()));
    let mut said =
        BufReader::new(server.child.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
    assert!(said.next().unwrap().contains("p2 is mounted on /run/2"));
    shell("echo late > /run/2/late; umount /run/{1,2}");
    assert!(said.any(|line| line.contains("is open in") && !line.contains("mounted")));
    opened.read_exact_at(&mut [0; 512], 1 << 30).unwrap();
    drop(opened);
    assert!(server.child.wait().unwrap().success() && !fs::exists(&disk).unwrap());

    let disk = unbind();
    vroom_guest::wait_until("the partitions are there", || {
        fs::exists(format!("{disk}p2")).unwrap()
    });
    let found = shell(&format!(
        "e2fsck -fn {disk}p1 >&2; xfs_repair -n {disk}p2 >&2
        for n in 1 2; do
            mount {disk}p$n /run/$n; cmp /run/random /run/$n/kept; cat /run/$n/part* | cmp /run/random
        done
        cat /run/2/late; sqlite3 /run/1/db 'pragma integrity_check; select count(*) from t'
        umount /run/{{1,2}}; rm /run/random"
    ));
    assert_eq!(found, format!("late\nok\n{}", scaled(200, 10_000)));
}

pub fn protected_namespaces_are_plain_blocks() {
    for format in ["ms=8,pi=1", "ms=16,mset=1,pi=2"] {
        let server = Server::start(&format!("emu,size=4m,{format}"));
        assert_eq!(server.sysfs("queue/logical_block_size"), "512");
        shell(&format!(
            "head -c 600k /dev/urandom >/run/plain; dd if=/run/plain of={0} bs=200k oflag=direct status=none
             cmp -n 600k /run/plain {0}; cmp -n 1M -i 0:1M /dev/zero {0}; rm /run/plain",
            server.disk
        ));
        server.stop().succeeds();
    }
}

pub fn limits_and_errors_reach_the_kernel() {
    let faults = "fault=write_error,fault=fatal@40,fault=lose_completion@60,fault=flush_error";
    let server = Server::start(&format!(
        "emu,size=16m,lba=4k,mdts=3,fault=tiny_limits,{faults} --command-timeout 300ms --completion interrupt"
    ));
    let limits =
        ["logical_block_size", "max_hw_sectors_kb", "discard_max_bytes", "write_zeroes_max_bytes"];
    assert_eq!(
        limits.map(|limit| server.sysfs(&format!("queue/{limit}"))),
        ["4096", "32", "32768", "8192"]
    );
    let disk = open_direct(&server.disk);
    let mut block = Block::of(0);
    let errno = |failed: std::io::Result<()>| Errno::from_io_error(&failed.unwrap_err());
    assert_eq!(errno(disk.write_all_at(&block.0, 0)), Some(Errno::NODATA));
    assert_eq!(errno(disk.sync_all()), Some(Errno::NODATA));
    // The controller is reset twice during the I/O that follows.
    let place = |index: u64| index * size_of::<Block>() as u64;
    (0..64).for_each(|index| disk.write_all_at(&Block::of(index + 1).0, place(index)).unwrap());
    shell(&format!("blkdiscard -f -l 64k {0}; blkdiscard -f -z -o 64k -l 64k {0}", server.disk));
    for index in 0..64 {
        disk.read_exact_at(&mut block.0, place(index)).unwrap();
        assert!(block.0 == Block::of(if index < 8 { 0 } else { index + 1 }).0, "block {index}");
    }
    drop(disk);
    server.stop().succeeds();

    bind("--backend phys");
    let socket = net::SocketAddr::from_abstract_name("notify").unwrap();
    let socket = net::UnixDatagram::bind_addr(&socket).unwrap();
    let mut message = [0; 7];
    let mut serve = command(&format!("serve {A} --read-only -o json"));
    let child = serve.env("NOTIFY_SOCKET", "@notify").spawn().unwrap();
    socket.recv(&mut message).unwrap();
    assert_eq!(&message, b"READY=1");
    let disk = shell("ls /dev/ublkb* | grep -v p");
    shell(&format!(
        "[[ $(blockdev --getro {disk}) == 1 ]]; head -c 1M {disk} >/dev/null
        if dd if=/dev/zero of={disk} count=1; then exit 1; fi"
    ));
    let serving = signal(child, "TERM").succeeds().json();
    assert!(serving["block_device"] == disk && serving["read_only"] == true);
    unbind();
}
