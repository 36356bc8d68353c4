//! The C example, on QEMU's edu device.

use std::{env, path::Path, process::Command};

use vroom_guest::{Machine, is_guest, shell};

#[test]
fn an_unprivileged_c_program_does_dma_with_two_devices_in_one_domain() {
    let (sources, library) = (
        Path::new(env!("CARGO_MANIFEST_DIR")),
        env::current_exe().unwrap().with_file_name("libvroomdma.so"),
    );
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("edu");
    if !is_guest() {
        let mut compiler = Command::new("cc");
        compiler
            .args([
                "-std=c11",
                "-O2",
                "-Wall",
                "-Wextra",
                "-Wconversion",
                "-pedantic",
                "-Werror",
                "-I",
            ])
            .arg(sources);
        compiler
            .arg(sources.join("examples/edu.c"))
            .arg("-L")
            .arg(library.parent().unwrap())
            .args(["-lvroomdma", "-o"])
            .arg(&program);
        assert!(compiler.status().unwrap().success());
    }
    Machine::default().drive().qemu("-device", "edu,addr=0x4").qemu("-device", "edu,addr=0x5").run(|| {
        shell(&format!("cp {} {} /run", program.display(), library.display()));
        let as_nobody = |arguments: &str| shell(&format!("LD_LIBRARY_PATH=/run setpriv --reuid=65534 --regid=65534 --clear-groups /run/edu {arguments} 2>&1 || true"));
        assert!(as_nobody("vfio 00:04.0").contains("not bound to vfio-pci"));
        shell("for device in 0000:00:0{4,5}.0; do
                 echo vfio-pci >/sys/bus/pci/devices/$device/driver_override; echo $device >/sys/bus/pci/drivers_probe
               done");
        assert!(as_nobody("vfio 00:04.0").contains("no permission"));
        shell("chown nobody /dev/iommu /dev/vfio/[0-9]* /dev/vfio/devices/*");
        for backend in ["vfio", "iommufd"] {
            assert_eq!(as_nobody(&format!("{backend} 00:04.0 00:05.0")), "00:04.0: Hello, DMA!\n00:05.0: Hello, DMA!");
        }
    });
}
