//! Runs C programs against QEMU's devices: the example on the `edu` device, and an interrupt test
//! on a network card.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use vroom_guest::{Machine, is_guest, shell};

fn library() -> PathBuf {
    env::current_exe().unwrap().with_file_name("libvroomdma.so")
}

/// Compiles a C program, and returns its path. This function is called on the host and again in the
/// guest, where it compiles nothing and only returns the path.
fn compile(source: &str) -> PathBuf {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR"));
    let source = sources.join(source);
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(source.file_stem().unwrap());
    if !is_guest() {
        let mut compiler = Command::new("cc");
        compiler.args("-std=c11 -O2 -Wall -Wextra -Wconversion -pedantic -Werror -I".split(' '));
        compiler.arg(sources).arg(source).arg("-L").arg(library().parent().unwrap());
        assert!(compiler.args(["-lvroomdma", "-o"]).arg(&program).status().unwrap().success());
    }
    program
}

fn as_nobody(command: &str) -> String {
    let nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups";
    shell(&format!("LD_LIBRARY_PATH=/run {nobody} /run/{command} 2>&1 || true"))
}

#[test]
fn unprivileged_c_programs_do_dma_in_one_domain_and_get_interrupts() {
    let files = [compile("examples/edu.c"), compile("tests/msix.c"), library()];
    let machine = ["edu,addr=0x4", "edu,addr=0x5", "e1000e,addr=0x6,romfile="]
        .into_iter()
        .fold(Machine::default().drive(), |machine, device| machine.qemu("-device", device));
    machine.run(|| {
        files.iter().for_each(|file| _ = shell(&format!("cp {} /run", file.display())));
        assert!(as_nobody("edu vfio 00:04.0").contains("not bound to vfio-pci"));
        shell(
            "cd /sys/bus/pci
             echo 0000:00:06.0 >drivers/e1000e/unbind
             for device in 0000:00:0{4,5,6}.0; do
                 echo vfio-pci >devices/$device/driver_override; echo $device >drivers_probe
             done",
        );
        assert!(as_nobody("edu vfio 00:04.0").contains("no permission"));
        shell("chown nobody /dev/iommu /dev/vfio/[0-9]* /dev/vfio/devices/*");
        for backend in ["vfio", "iommufd"] {
            assert_eq!(
                as_nobody(&format!("edu {backend} 00:04.0 00:05.0")),
                "00:04.0: Hello, DMA!\n00:05.0: Hello, DMA!"
            );
            assert_eq!(as_nobody(&format!("msix {backend} 00:06.0")), "5 vectors: 0 1");
        }
    });
}
