//! Tests of the engine's options for how queues work.

use crate::*;

const DRIVE: &str = "emu,size=8m,latency=200us,dbbuf=1,cmb=64k";

#[test]
fn every_kind_of_queue_passes_verify() {
    each_fio(|fio| {
        for options in [
            format!("filename={DRIVE} completion=interrupt data_pointer=prp shadow_doorbells=off"),
            format!("filename={DRIVE}:{DRIVE},seed=1 completion=hybrid sq_memory=cmb"),
            format!("filename={DRIVE}:{DRIVE},seed=1 enable_interrupts=1 enable_sgl=1"),
        ] {
            let job = &fio
                .run(&format!("{options} rw=randwrite bs=32k iodepth=8 size=4m verify=crc32c"))
                .jobs()[0];
            assert_eq!(job["read"]["io_bytes"], 4 << 20, "{options}");
        }
    });
}

#[test]
fn a_job_with_interrupts_sleeps_and_a_choice_is_never_replaced() {
    each_fio(|fio| {
        let slow = "emu,latency=50ms";
        for files in [slow.to_owned(), format!("{slow}:{slow},seed=1")] {
            let job = &fio
                .run(&format!("filename={files} completion=interrupt iodepth=2 number_ios=20"))
                .jobs()[0];
            assert!(
                job["usr_cpu"].as_f64().unwrap() + job["sys_cpu"].as_f64().unwrap() < 15.0,
                "{job}"
            );
        }
        fio.run("filename=emu,sgl=0 enable_sgl=1").fails(&["does not support SGLs"]);
        fio.run("filename=emu,vectors=0 completion=hybrid").fails(&["no MSI-X"]);
        fio.run("filename=emu completion=interrupt io_submit_mode=offload").fails(&["poll it"]);
    });
}
