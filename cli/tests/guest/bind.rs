//! Tests that `bind` and `unbind` cannot harm the machine.

use vroom::{
    Error,
    dma::Host,
    setup::{BindOptions, Binding},
};
use vroom_guest::{Machine, disk, shell};

use crate::{A, B, ONE_GIGANTIC_PAGE, as_nobody, common::*, hold_group, machine_state};

#[test]
fn a_drive_in_use_is_refused_under_any_name_and_keeps_working() {
    // The second drive uses multipath, so the numbers in its disks' names are neither its
    // controller's number nor the namespace IDs.
    (Machine::default().drive().qemu("-device", "nvme-subsys,id=s").controller("subsys=s"))
        .namespace(16 << 20, "nsid=3")
        .namespace(32 << 20, "nsid=8")
        .run(|| {
            for (device, named, used) in [(A, disk(0, 1), disk(0, 1)), (B, disk(1, 3), disk(1, 8))]
            {
                let before = machine_state();
                let refused = |start: &str, end: &str, cause: &str| {
                    shell(&format!("disk={used}; {start}"));
                    vroomctl(&format!("bind {named} --destroy S0 --destroy S1"))
                        .exits(3, &["in use", cause]);
                    shell(&format!(
                        "disk={used}; dd if=$disk of=/dev/null count=8 iflag=direct; {end}"
                    ));
                };
                let stop = "kill $(</run/pid); while [ -e /proc/$(</run/pid) ]; do sleep 0.1; done";
                let linger = "</dev/null >/dev/null 2>&1 & echo $! >/run/pid";
                let started = "until [ $(</proc/$(</run/pid)/comm) = sleep ]; do sleep 0.1; done";

                shell(&format!("mkfs.ext4 -q {used}; mount {used} /mnt; echo precious >/mnt/file"));
                vroomctl(&format!("doctor {device}")).exits(3, &[]).prints(&["mounted on /mnt"]);
                as_nobody("list").succeeds().prints(&["is mounted on /mnt"]);
                refused("", "grep precious /mnt/file; umount /mnt", "is mounted on /mnt");
                let hidden = format!(
                    "unshare -m sh -c \"mount $disk /mnt; exec sleep 999\" {linger}; {started}"
                );
                refused(&hidden, stop, "is claimed");
                refused("mkswap $disk; swapon $disk", "swapoff $disk", "is swap");
                let table = "dmsetup create --noudevsync data --table \"0 2048 linear $disk 0\"";
                refused(table, "dmsetup remove --noudevsync data", "device mapper's data");
                refused("losetup /dev/loop0 $disk", "losetup -d /dev/loop0", "lies under loop0");
                let alias =
                    format!("cp -a $disk /dev/alias; sleep 999 3</dev/alias {linger}; {started}");
                refused(&alias, &format!("{stop}; rm /dev/alias"), "is open in sleep (pid");
                let generic = format!("sleep 999 3<${{disk/nvme/ng}} {linger}; {started}");
                refused(&generic, stop, "is open in sleep (pid");
                shell(&format!("echo ,,L | sfdisk -q --wipe always {used}"));
                vroomctl(&format!("bind {used}p1")).exits(2, &["is a partition"]);
                let partition = "mkfs.ext4 -q ${disk}p1; mount ${disk}p1 /mnt";
                refused(
                    partition,
                    "umount /mnt; sfdisk -q --delete $disk",
                    "p1 is mounted on /mnt",
                );
                assert_eq!(machine_state(), before);
                assert_eq!(
                    json(&format!("bind {named} --dry-run"))["steps"][1],
                    format!("detach {device} from nvme")
                );
                assert_eq!(machine_state(), before);
            }

            // vroomctl's own exclusive claim on the drive must not make it refuse the drive as
            // being in use.
            let both = format!("target: {{device: ['{B},ns=3', '{B},ns=8']}}");
            let workload = "workloads: {engine: libaio, rw: write, number_ios: 1}";
            std::fs::write("/run/p.yaml", format!("version: 1\n{both}\n{workload}")).unwrap();
            json("run /run/p.yaml --out /run/out --destroy S1");
        });
}

#[test]
fn a_shared_group_is_bound_whole_or_refused_by_name() {
    const FIRST: &str = "0000:01:10.0";
    const SECOND: &str = "0000:01:11.0";
    (Machine::default().qemu("-device", "pcie-pci-bridge,id=bridge,addr=0x8"))
        .controller("bus=bridge")
        .namespace(16 << 20, "")
        .controller("bus=bridge")
        .namespace(16 << 20, "")
        .run(|| {
            vroom_guest::wait_until("both disks are there", || {
                shell("ls /dev").matches("\nnvme").count() == 4
            });
            let before = machine_state();
            let blocker = format!("{SECOND} (nvme)");
            for backend in ["vfio", "phys"] {
                vroomctl(&format!("bind {FIRST} --backend {backend}")).exits(3, &[&blocker]);
            }
            vroomctl(&format!("doctor {FIRST}")).exits(3, &[]).prints(&[&blocker]);
            assert_eq!(machine_state(), before);

            for backend in ["vfio", "iommufd", "phys"] {
                let both = format!("{FIRST} {SECOND} --backend {backend}");
                json(&format!("bind {both} --destroy S0 --destroy S1"));
                let result =
                    json(&format!("bench {both} --rw randwrite --number-ios 100 --verify"));
                assert_eq!(result["verified_bytes"], 200 * 4096);
                vroomctl(&format!("unbind {FIRST}")).exits(3, &[SECOND]);
                json(&format!("unbind {FIRST} {SECOND}"));
                assert_eq!(machine_state(), before);
            }
        });
}

#[test]
fn a_failure_at_any_step_leaves_the_machine_as_it_was() {
    Machine::default().options(&ONE_GIGANTIC_PAGE).drive().drive().run(|| {
        disk(0, 1);
        disk(1, 1);
        let before = machine_state();
        let devices = [A, B].map(|device| device.parse().unwrap());
        for (options, steps) in [
            (BindOptions { uid: Some(65534), ..Default::default() }, 15),
            (BindOptions { backend: "phys".parse().unwrap(), ..Default::default() }, 13),
        ] {
            for failing in 0..steps {
                let binding = Binding::plan(&Host::live(), &devices, &options).unwrap();
                assert_eq!(binding.steps().len(), steps);
                let mut turns = 0..;
                let inject = |_: &str| {
                    if turns.next() == Some(failing) { Err(Error::Interrupted) } else { Ok(()) }
                };
                assert!(matches!(binding.apply(inject), Err(Error::Interrupted)));
                assert_eq!(machine_state(), before, "after a failure at step {failing}");
            }
        }

        // If the rollback cannot return one drive to the kernel, it must still return the other.
        let binding = Binding::plan(&Host::live(), &devices, &Default::default());
        let mut holder = None;
        let hold_and_fail = |step: &str| {
            holder = step.starts_with("prove").then(|| hold_group(B));
            if holder.is_some() { Err(Error::Interrupted) } else { Ok(()) }
        };
        let failure = binding.unwrap().apply(hold_and_fail).unwrap_err().to_string();
        assert!(failure.contains(&format!("{B} is held by")), "{failure}");
        assert_eq!(json("list")["drives"][0]["driver"], "nvme");
        drop(holder);
        json(&format!("unbind {A} {B}"));

        vroomctl(&format!("bind {A} --memory 1t")).exits(3, &["would starve", "--memory"]);
        vroomctl(&format!("bind {A} --page-size 1g --memory 2g"))
            .exits(3, &["found only 0", "hugepagesz=1g"]);
        assert_eq!(machine_state(), before);
    });
}

#[test]
fn a_bind_that_cannot_prove_dma_is_undone() {
    Machine::default().options(&["--append", "intremap=off"]).drive().run(|| {
        disk(0, 1);
        let before = machine_state();
        vroomctl("doctor").exits(3, &[]).prints(&["FAILED", "intremap=on"]);
        for backend in ["auto", "iommufd"] {
            vroomctl(&format!("bind {A} --backend {backend}"))
                .exits(3, &["prove DMA", "intremap=on"]);
            assert_eq!(machine_state(), before);
        }
    });
}

#[test]
fn fifty_rounds_leave_no_trace() {
    Machine::default().drive().run(|| {
        disk(0, 1);
        let before = machine_state();
        for round in 0..50 {
            let how = [
                "--backend vfio --user nobody",
                "--backend iommufd --page-size 4k",
                "--backend phys",
            ];
            json(&format!("bind {A} {}", how[round % 3]));
            assert_eq!(json(&format!("bench {A} --number-ios 100"))["read"]["ios"], 100);
            json(&format!("unbind {A}"));
        }
        assert_eq!(machine_state(), before);
    });
}

#[test]
fn binding_is_idempotent_and_drives_come_and_go_in_any_order() {
    Machine::default().drive().drive().run(|| {
        disk(0, 1);
        disk(1, 1);
        let before = machine_state();
        for how in ["--user nobody", "--backend phys"] {
            json(&format!("bind {A} {how}"));
            let once = machine_state();
            assert_eq!(json(&format!("bind {A} {how}"))["steps"].as_array().unwrap().len(), 2);
            json(&format!("bind {B} {how}"));
            json(&format!("unbind {B}"));
            assert_eq!(machine_state(), once);

            json(&format!("bind {B} {how}"));
            json(&format!("unbind {A}"));
            assert_eq!(
                json(&format!("bench {B} --number-ios 1"))["targets"][0]["page_size"],
                2 << 20
            );
            let listed = &as_nobody("list -o json").json()["drives"];
            assert!(listed[0]["driver"] == "nvme" && listed[0]["block_devices"][0] == disk(0, 1));
            assert!(
                listed[1]["serial"] == "S1"
                    && listed[1]["size"] == 64 << 20
                    && listed[1]["address"] == B
            );
            json(&format!("unbind {B} {A}"));
            assert_eq!(machine_state(), before);
        }

        // `unbind` also returns a drive that another tool has bound.
        shell(&format!(
            "cd /sys/bus/pci/devices/{A}; echo vfio-pci >driver_override; echo {A} >driver/unbind
            echo {A} >/sys/bus/pci/drivers_probe"
        ));
        assert_eq!(json(&format!("bench {A} --number-ios 1"))["targets"][0]["page_size"], 4096);
        json(&format!("unbind {A}"));
        disk(0, 1);
        assert_eq!(machine_state(), before);
    });
}

#[test]
fn a_second_process_and_unbind_are_told_who_holds_the_drive() {
    Machine::default().drive().run(|| {
        disk(0, 1);
        for (holder, rivals) in
            [("vfio", "vfio iommufd"), ("iommufd", "vfio iommufd auto"), ("phys", "auto")]
        {
            json(&format!("bind {A} --backend {holder}"));
            let first =
                start_bench(&format!("{A} --backend {holder} --runtime 1h --rate-iops 200"));
            let who = format!("vroomctl (pid {})", first.id());
            for rival in rivals.split(' ') {
                vroomctl(&format!("bench {A} --backend {rival}")).exits(3, &[&who]);
            }
            vroomctl(&format!("unbind {A}")).exits(3, &[&who]);
            vroomctl("list").prints(&[&who]);
            assert_eq!(signal(first, "INT").exits(130, &[]).json()["errors"], 0);
            json(&format!("unbind {A}"));
        }
    });
}

#[test]
fn a_user_gets_just_the_drives_that_were_granted() {
    Machine::default().drive().drive().run(|| {
        disk(0, 1);
        disk(1, 1);
        as_nobody(&format!("doctor {A}")).succeeds().prints(&[&format!("vroomctl bind {A}")]);
        vroomctl(&format!("bind {A} --user nobody-at-all")).exits(2, &["no user"]);
        json(&format!("bind {A} --user nobody --destroy S0"));
        json(&format!("bind {B}"));
        as_nobody(&format!("doctor {A}")).succeeds();
        as_nobody(&format!("doctor {B}")).exits(3, &[]).prints(&["no permission", "--user"]);
        for backend in ["vfio", "iommufd"] {
            let bench = |rest: &str| as_nobody(&format!("bench --backend {backend} {rest}"));
            let result = bench(&format!("{A} --rw randrw --verify --number-ios 500 -o json"))
                .succeeds()
                .json();
            assert_eq!(result["targets"][0]["backend"], backend);
            bench(B).exits(3, &["no permission"]);
            let too_much = format!("{A} --buffer-size 32m");
            bench(&too_much).exits(3, &["needs 35651584 bytes", "allows 8388608 bytes", "prlimit"]);
        }
        as_nobody(&format!("bench {A} --backend phys")).exits(3, &["bound to vfio-pci"]);
        json(&format!("bind {A} --user daemon"));
        for backend in ["vfio", "iommufd"] {
            as_nobody(&format!("identify {A} --backend {backend}")).exits(3, &["no permission"]);
        }
    });
}
