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
    // Our rings have the depth, 16 spare entries and one more.
    let ours = outcome.trace.lines().filter(|line| line.contains("qsize=20,")).count();
    assert!(ours >= 24 && ours % 24 == 0 && outcome.count("pci_nvme_del_sq") >= ours);
}

#[test]
fn libaio_and_this_engine_verify_each_others_data() {
    Machine::default().drive().drive().run(|| {
        each_fio(|fio| {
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
                fio.run(&format!("{two} {job} destroy=S0,S1")).jobs();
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
            fio.run(&format!("filename={A}")).fails(&["vroomctl bind 0000:00:10.0"]);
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
