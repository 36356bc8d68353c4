//! The engine on QEMU's controller, and against the kernel's driver.

use vroom::{
    dma::Host,
    setup::{self, BindOptions, Binding},
};
use vroom_guest::{Machine, disk, shell};

use crate::*;

const A: &str = "0000.00.10.0";
const B: &str = "0000.00.11.0";

fn bound(devices: &[&str], backend: &str, destroy: &[&str], work: impl FnOnce()) {
    let devices: Vec<_> = devices.iter().map(|device| device.parse().unwrap()).collect();
    let destroy = destroy.iter().map(|&serial| serial.into()).collect();
    let options = BindOptions { backend: backend.parse().unwrap(), destroy, ..Default::default() };
    Binding::plan(&Host::live(), &devices, &options).unwrap().apply(|_| Ok(())).unwrap();
    work();
    setup::unbind(&Host::live(), &devices).unwrap();
}

#[test]
fn every_backend_verifies_and_shuts_the_controller_down() {
    let outcome =
        Machine::default().drive().trace("pci_nvme_create_sq").trace("pci_nvme_del_sq").run(|| {
            let text = fs::read_to_string(shipped("verify.fio")).unwrap();
            each_fio(|fio| {
                for backend in ["phys", "vfio", "iommufd"] {
                    fio.write(
                        "verify.fio",
                        &text.replace("direct=1", &format!("backend={backend}")),
                    );
                    bound(&[A], backend, &["S0"], || {
                        assert_verified(&fio.run_shipped("verify.fio", A, &[]))
                    });
                }
            });
        });
    // Find our queues in QEMU's trace by their size: the job's depth, plus 16 spare entries, plus
    // one.
    let ours = outcome.trace.lines().filter(|line| line.contains("qsize=20,")).count();
    assert!(ours >= 24 && ours % 24 == 0 && outcome.count("pci_nvme_del_sq") >= ours);
}

#[test]
fn libaio_and_this_engine_verify_each_others_data() {
    let zones =
        "zoned=on,zoned.zone_size=1M,zoned.zone_capacity=768K,zoned.max_open=2,zoned.max_active=3";
    Machine::default().drive().drive().controller("").namespace(4 << 20, zones).run(|| {
        each_fio(|fio| {
            disk(2, 1);
            let zoned = "filename=0000.00.12.0 destroy=S2 zonemode=zbd direct=1 rw=randwrite bs=64k iodepth=4 verify=crc32c";
            fio.run(zoned).fails(&["the kernel keeps the write pointers", "vroomctl bind"]);
            bound(&["0000.00.12.0"], "auto", &[], || assert!(ios(&fio.run(zoned).jobs()[0], "read") >= 48));

            let job = "verify=crc32c rw=randwrite bs=12k size=3m iodepth=8";
            let libaio = |options: &str| {
                fio.run(&format!(
                    "ioengine=libaio direct=1 filename={} {job} {options}",
                    disk(0, 1)
                ))
            };
            let ours = |options: &str| fio.run(&format!("filename={A} {job} {options}"));

            libaio("do_verify=0").jobs();
            bound(&[A, B], "auto", &[], || {
                assert_eq!(ios(&ours("verify_only=1").jobs()[0], "read"), 256);
                ours("offset=12m do_verify=0 destroy=S0").jobs();
                let two =
                    format!("filename=trtype=PCIe_ _traddr={A}_ _ns=1:0000\\:00\\:11.0 offset=30m");
                for serials in ["S0,S1", "S0:S1"] {
                    fio.run(&format!("{two} {job} destroy={serials}")).jobs();
                }
            });
            assert_eq!(ios(&libaio("offset=12m verify_only=1").jobs()[0], "read"), 256);

            shell(&format!(
                "dd if=/dev/zero of={} bs=512 seek=25 count=1 oflag=direct",
                disk(0, 1)
            ));
            bound(&[A], "auto", &[], || {
                ours("verify_only=1").fails(&["verify failed", "offset 12288"])
            });
        });
    });
}

#[test]
fn nothing_is_written_without_consent_and_media_errors_fail_the_job() {
    let machine = Machine::default().drive().controller("").namespace_with_bad_sector(4000);
    let outcome = machine.trace("pci_nvme_write").trace("pci_nvme_dsm").run(|| {
        each_fio(|fio| {
            fio.run(&format!("filename={A} backend=vfio")).fails(&["vroomctl bind 0000:00:10.0"]);
            fio.run(&format!("filename={A} rw=write")).fails(&["destroy=SERIAL"]);
            fio.write("log", "fio version 2 iolog\nx add\nx open\nx write 0 4096\n");
            bound(&[A, B], "auto", &[], || {
                for options in ["rw=write", "rw=randrw", "rw=trim", "read_iolog=log"] {
                    fio.run(&format!("filename={A} {options}"))
                        .fails(&["serial:    S0", "add destroy=SERIAL"]);
                }
                fio.run(&format!("filename={A} rw=write destroy=S1"))
                    .fails(&["the serial here is S0"]);
                fio.run(&format!("filename={A}:{B} rw=write destroy=S0")).fails(&["serial:    S1"]);
                fio.run(&format!("filename={A}:emu")).fails(&["cannot mix"]);
                fio.run(&format!("filename={B} size=4m"))
                    .fails(&["at byte 2048000 failed: unrecovered read error"]);
            });
        });
    });
    assert_eq!(outcome.count("pci_nvme_write") + outcome.count("pci_nvme_dsm"), 0);
}

#[test]
fn pages_are_chosen_for_all_jobs_and_the_advice_covers_them() {
    let small = "[small] stonewall size=64k";
    let large = "[large] stonewall bs=1m iodepth=160 size=4m";
    let three = "[three] numjobs=3 bs=1m iodepth=64 size=4m exec_postrun=sleep_ _3";
    Machine::default().drive().run(|| {
        each_fio(|fio| {
            let run = |jobs: &str| fio.run(&format!("filename={A} {jobs}"));
            bound(&[A], "auto", &[], || {
                run(small).notes("with 2 MiB pages");
                for jobs in [format!("{small} {large}"), format!("{large} {small}"), three.into()] {
                    let run = run(&jobs);
                    run.notes("with 4 KiB pages");
                    assert!(!run.stderr.contains("2 MiB"), "{}", run.stderr);
                }
                let halves = "bs=1m iodepth=80 size=4m [first] [second] stonewall";
                run(halves).notes("with 2 MiB pages");
                run(&format!("{small} {small} backend=vfio")).notes("uses vfio");

                let jobs =
                    format!("page_size=2m {three} [four] numjobs=2 bs=1m iodepth=64 size=4m");
                let short = run(&jobs);
                short.fails(&["vroomctl bind 0000:00:10.0"]);
                let mib = short.stderr.split("--memory ").nth(1).unwrap().split('m').next();
                let mib: u64 = mib.unwrap().parse().unwrap();
                assert!((320..400).contains(&mib), "{}", short.stderr);
                let options = BindOptions { memory_bytes: Some(mib << 20), ..Default::default() };
                let plan = Binding::plan(&Host::live(), &[A.parse().unwrap()], &options);
                plan.unwrap().apply(|_| Ok(())).unwrap();
                run(&jobs).notes("with 2 MiB pages");
            });
        });
    });
}

#[test]
fn jobs_run_on_their_drives_numa_node_unless_they_say_otherwise() {
    let nodes = (0..2).fold(Machine::default(), |machine, node| {
        (machine.qemu("-object", &format!("memory-backend-ram,id=m{node},size=1G")))
            .qemu("-numa", &format!("node,memdev=m{node},cpus={node}"))
    });
    nodes.drive().run(|| {
        disk(0, 1);
        shell("echo 1 >/sys/bus/pci/devices/0000:00:10.0/numa_node");
        bound(&[A], "auto", &[], || {
            each_fio(|fio| {
                for (options, cpus) in
                    [("", "1"), ("cpus_allowed=0", "0"), ("cpumask=3", "0-1"), ("numjobs=2", "0-1")]
                {
                    let show = "exec_prerun=grep_ _Cpus_allowed_list_ _/proc/self/status";
                    let run = fio.run(&format!("filename={A} size=64k {show} {options}"));
                    run.jobs();
                    assert_eq!(run.stderr.contains("too few CPUs"), options == "numjobs=2");
                    assert_eq!(
                        fio.read("job.prerun.txt").split_whitespace().last(),
                        Some(cpus),
                        "{options}"
                    );
                }
            });
        });
    });
}

#[test]
fn the_last_job_flushes_once() {
    let machine = Machine::default().drive().trace("pci_nvme_flush_ns").trace("pci_nvme_write");
    let outcome = machine.run(|| {
        bound(&[A], "auto", &["S0"], || {
            each_fio(|fio| {
                fio.run(&format!("filename={A} size=4k")).jobs();
                let writers = "[writers] rw=write numjobs=2 io_submit_mode=offload iodepth=4";
                let reader = "[reader] exec_postrun=sleep_ _5";
                fio.run(&format!("filename={A} size=16k {reader} {writers}")).jobs();
            });
        });
    });
    let runs = outcome.count("pci_nvme_write") / 8;
    assert!(runs > 0 && outcome.count("pci_nvme_flush_ns") == runs, "{}", outcome.trace);
}

#[test]
fn a_forked_job_of_another_engine_is_no_user_of_the_drive() {
    Machine::default().drive().run(|| {
        // The forked job holds copies of our file descriptors, and waits until the writer job has
        // created the file `written`.
        let forked = "[forked] ioengine=null exec_prerun=timeout_ _60_ _sh_ _wait";
        let writer = "[writer] rw=write startdelay=1 exec_postrun=touch_ _written";
        let write = |device: &str, options: &str| {
            each_fio(|fio| {
                fio.write("wait", "until [ -e written ]; do sleep .1; done; rm written");
                let job = format!("size=16k {forked} {writer} filename={device} {options}");
                assert_eq!(ios(&fio.run(&job).jobs()[1], "write"), 4);
            });
        };
        write(&disk(0, 1), "destroy=S0");
        for backend in ["phys", "vfio", "iommufd"] {
            bound(&[A], backend, &["S0"], || write(A, &format!("backend={backend}")));
        }
    });
}
