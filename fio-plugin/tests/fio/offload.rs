//! `io_submit_mode=offload`.

use crate::*;

const OFFLOAD: &str = "io_submit_mode=offload";

#[test]
fn workers_share_one_queue_pair_and_their_data_verifies() {
    let device = "emu,queues=2,queue_entries=8,slow_latency=200us,slow_percent=20";
    each_fio(|fio| {
        for options in [
            "iodepth=1",
            "iodepth=32",
            "iodepth=8 rate_iops=5000 rate_process=poisson",
            "iodepth=8 iodepth_batch_submit=8 iodepth_batch_complete_max=8",
            "iodepth=8 end_fsync=1",
        ] {
            // The second job reads without offloading, which proves that the data was written.
            let jobs = fio
                .run(&format!(
                    "filename={device} size=1m verify=crc32c rw=randwrite \
                     [offloaded] {OFFLOAD} {options} [inline] stonewall rw=read"
                ))
                .jobs();
            assert_eq!(jobs[0]["write"]["io_bytes"], 1 << 20, "{options}");
            assert_eq!([ios(&jobs[0], "read"), ios(&jobs[1], "read")], [256; 2], "{options}");
        }
    });
}

#[test]
fn workers_have_their_io_in_flight_together() {
    each_fio(|fio| {
        let job = format!("filename=emu,size=64k,latency=2s {OFFLOAD} iodepth=16");
        let read = &fio.run(&job).jobs()[0]["read"];
        // If the reads ran one after another, they would take 32 s.
        assert!((2000..16_000).contains(&read["runtime"].as_u64().unwrap()), "{read}");
        assert!(read["lat_ns"]["min"].as_u64().unwrap() >= 1_900_000_000, "{read}");
    });
}

#[test]
fn a_ramp_runs_or_is_refused_where_fio_would_crash() {
    each_fio(|fio| {
        let version = Run::of(fio.command().arg("--version")).stdout;
        let run = fio.run(&format!("filename=emu {OFFLOAD} ramp_time=100ms runtime=1 time_based"));
        if ("fio-3.35".."fio-3.42").contains(&version.as_str()) {
            run.fails(&["the option ramp_time is not supported"]);
        } else {
            run.jobs();
        }
    });
}

#[test]
fn a_faulty_drive_fails_an_offloaded_job() {
    each_fio(|fio| {
        for (fault, options, cause) in [
            ("read_error@9", "rw=read", "unrecovered read error"),
            ("flush_error", "rw=write end_fsync=1", "a flush failed"),
            ("corrupt_write@9", "rw=write verify=crc32c", "verify failed"),
            ("remove@9", "rw=read", "the drive is gone"),
        ] {
            fio.run(&format!("filename=emu,size=1m,fault={fault} {OFFLOAD} iodepth=4 {options}"))
                .fails(&[cause]);
        }
    });
}
