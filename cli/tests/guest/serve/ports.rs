//! Tests with a dual-port drive, whose ports `A` and `B` share one namespace, and with a second
//! drive of the same make.

use std::fs;

use vroom_guest::{disk, shell};

use super::{Server, with_other_run};
use crate::{A, B, common::*};

const OTHER_DRIVE: &str = "0000:00:12.0";

fn bind(devices: &str) {
    (0..3).for_each(|controller| drop(disk(controller, 1)));
    json(&format!("bind {devices} --page-size 4k"));
}

fn unbind_is_refused(cause: &str) {
    let unbind = format!("unbind {B}");
    vroomctl(&unbind).exits(3, &["another port", cause]);
    // With a different `/run`, vroomctl cannot see the journal that `bind` wrote, so only Identify
    // data tells the two drives apart.
    Run::from(with_other_run("", &unbind).output().unwrap()).exits(3, &["another port"]);
}

pub fn unbind_waits_for_a_writer_on_the_other_port() {
    bind(&format!("{A} {B} {OTHER_DRIVE}"));
    let writer = start_bench(&format!("{A} --rw write --rate-iops 20 --runtime 1h --destroy S0"));
    unbind_is_refused(&format!("{A} is held by"));
    Run::from(with_other_run("", &format!("unbind {OTHER_DRIVE}")).output().unwrap()).succeeds();
    signal(writer, "INT").exits(130, &[]);
    json(&format!("unbind {A} {B} {OTHER_DRIVE}"));
}

/// With the phys backend, a drive keeps running after its process is killed. Checks that the
/// drive's other port cannot be used then.
pub fn a_killed_phys_writer_keeps_the_other_port_unused() {
    (0..2).for_each(|port| drop(disk(port, 1)));
    let phys = "--backend phys --memory 16m";
    json(&format!("bind {A} {phys}"));
    let zero = |port: &str| vroomctl(&format!("zero {port} --offset 0 --length 4k --destroy S0"));
    zero(A).exits(3, &["another port", &format!("vroomctl bind {B}")]);

    json(&format!("bind {B} {phys}"));
    let mut writer =
        start_bench(&format!("{A} --rw write --rate-iops 20 --runtime 1h --destroy S0"));
    vroom_guest::kill(&mut writer);
    zero(B).exits(3, &["commands of a killed process", "vroomctl reset"]);
    vroomctl(&format!("unbind {B}")).exits(3, &["commands of a killed process"]);
    json(&format!("reset {A}"));
    zero(B).succeeds();
    json(&format!("unbind {A} {B}"));
}

pub fn unbind_waits_for_a_device_on_the_other_port() {
    bind(&format!("{A} {B}"));
    let serve = format!("{A} --destroy S0");
    let server = Server::start(&serve);
    unbind_is_refused("is served as");
    server.kill();
    unbind_is_refused("waits for");
    vroomctl(&format!("zero {B} --all --destroy S0")).exits(3, &["waits for"]);
    Server::start(&serve).stop().succeeds();
    json(&format!("unbind {A} {B}"));
}

pub fn a_namespace_that_the_kernel_reaches_is_not_served() {
    bind(A);
    for how in ["--destroy S0", "--read-only"] {
        let refusal = Server::try_start(&mut command(&format!("serve {A} {how}"))).err().unwrap();
        refusal.exits(3, &["another port", &format!("vroomctl bind {B}")]);
    }

    // While the block device waits for a new server, bind the other port to the kernel's driver by
    // hand, and then back to vfio-pci.
    json(&format!("bind {B} --page-size 4k"));
    let mut serve = command(&format!("serve {A} --destroy S0"));
    let waiting = Server::try_start(&mut serve).ok().unwrap().kill();
    let move_to = |driver: &str| {
        shell(&format!(
            "cd /sys/bus/pci; echo {B} >devices/{B}/driver/unbind
            echo {driver} >devices/{B}/driver_override; echo {B} >drivers/{driver}/bind"
        ))
    };
    move_to("nvme");
    fs::write(disk(1, 1), [7; 512]).unwrap();
    Server::try_start(&mut serve).err().unwrap().exits(3, &["another port"]);
    move_to("vfio-pci");
    Server::try_start(&mut serve).err().unwrap().exits(3, &["ports has been bound anew"]);
    vroomctl(&format!("serve {waiting} --give-up")).succeeds();
    json(&format!("unbind {A} {B}"));
}
