//! What happens after a job's last I/O: the flush, the shutdown and the counts.

use serde_json::json;

use crate::*;

#[test]
fn writes_are_flushed_and_a_failed_flush_fails_the_run() {
    each_fio(|fio| {
        let run = |options| fio.run(&format!("filename=emu,size=1m,fault=flush_error {options}"));
        run("rw=read").jobs();
        for options in [
            "rw=write",
            "rw=trim",
            "rw=write continue_on_error=all",
            "rw=write io_submit_mode=offload",
            "[writer] rw=write [reader] time_based runtime=1 rate_iops=10",
        ] {
            let failed = run(options);
            failed.fails(&["may not be on the medium", "write fault", "\"error\" : 5"]);
        }
    });
}

#[test]
fn what_was_written_survives_a_drive_that_loses_its_cache() {
    each_fio(|fio| {
        let job = "filename=emu,size=1m,file=image,fault=lose_cache verify=crc32c rw=write";
        fio.run(&format!("{job} do_verify=0")).jobs();
        assert_eq!(ios(&fio.run(&format!("{job} verify_only=1")).jobs()[0], "read"), 256);
    });
}

#[test]
fn a_slow_shutdown_is_awaited_and_a_failed_one_fails_the_run() {
    let run = |fio: &Fio, fault, options| {
        fio.run(&format!("filename=emu,size=1m,fault={fault} rw=write {options}"))
    };
    // These runs spend most of their time waiting, so they run in parallel.
    thread::scope(|scope| {
        scope.spawn(|| each_fio(|fio| drop(run(fio, "slow_shutdown=6000", "").jobs())));
        scope.spawn(|| each_fio(|fio| run(fio, "slow_shutdown", "").fails(&["shut"])));
        // The second job never starts, so the drive stays open until fio exits.
        let unstarted = "[first] exitall [never] startdelay=200";
        each_fio(|fio| run(fio, "slow_shutdown", unstarted).fails(&["shut"]));
    });
}

#[test]
fn each_job_appends_the_counts_of_each_of_its_drives() {
    const FAULTY: &str = "emu,size=1m,fault=busy@3,fault=lose_completion@9";
    const SOUND: &str = "emu,size=1m,namespaces=2,ns=1";
    let line = |job, device, retries, resets| json!({"job": job, "device": device, "retries": retries, "resets": resets});
    each_fio(|fio| {
        fio.write("counts", "{\"earlier\": 1}\n");
        fio.run(&format!(
            "vroom_counts=counts command_timeout=50ms \
             [first] filename={FAULTY}:{SOUND}:emu,size=1m,namespaces=2,ns=2 \
             [se\"cond] stonewall filename={FAULTY}"
        ))
        .notes("retries: 2");
        let counts = fio.read("counts");
        let lines: Vec<Value> = counts.lines().map(|line| line.parse().unwrap()).collect();
        assert_eq!(
            lines,
            [
                json!({"earlier": 1}),
                line("first", FAULTY, 2, 1),
                line("first", SOUND, 0, 0),
                line("se\"cond", FAULTY, 0, 0)
            ]
        );
    });
}
