//! Tests of how the fio process starts and stops, and of fio's server mode.

use std::net::TcpListener;

use vroom_guest::wait_until;

use crate::*;

fn interrupt(child: Child) -> Run {
    let sent = Command::new("bash").args(["-c", &format!("kill -INT {}", child.id())]).status();
    assert!(sent.unwrap().success());
    Run::wait_for(child)
}

#[test]
fn a_hundred_starts_and_exits_with_eight_jobs_end_cleanly() {
    let tenth = || {
        each_fio(|fio| {
            for _ in 0..10 {
                let jobs = fio.run("filename=emu,size=64k numjobs=8 rw=randrw iodepth=4").jobs();
                assert_eq!(
                    jobs.iter().map(|job| ios(job, "read") + ios(job, "write")).sum::<u64>(),
                    128
                );
            }
        });
    };
    // fio sleeps through most of its start-up, so the runs go in parallel.
    thread::scope(|scope| drop([(); 10].map(|()| scope.spawn(tenth))));
}

#[test]
fn ctrl_c_ends_a_run_with_its_results() {
    each_fio(|fio| {
        let options = "filename=emu,latency=1ms iodepth=8 time_based runtime=100 numjobs=4 \
                       [now] [never] stonewall";
        let child = fio.prepare(options).spawn().unwrap();
        wait_until("the jobs poll", || {
            let status = fs::read_to_string(format!("/proc/{}/stat", child.id())).unwrap();
            let user_ticks = status.split(' ').nth(13).unwrap();
            user_ticks.parse::<u32>().unwrap() > 50
        });
        let run = interrupt(child);
        // After a signal, fio itself exits with 0 or 128.
        assert!(matches!(run.status, Some(0 | 128)), "{:?}: {}", run.status, run.stderr);
        assert!(
            run.stdout.contains("terminating on signal")
                && run.stdout.contains("\"jobname\" : \"now\"")
                && !run.stderr.contains("fio: "),
            "{}",
            run.stderr
        );
    });
}

#[test]
fn a_client_drives_a_server_on_loopback() {
    each_fio(|fio| {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut server =
            fio.command().arg(format!("--server=ip:127.0.0.1,{port}")).spawn().unwrap();
        let listening = format!("0100007F:{port:04X} 00000000:0000 0A");
        wait_until("the server listens", || {
            fs::read_to_string("/proc/net/tcp").unwrap().contains(&listening)
        });
        let remotely = |options: &str| {
            fio.prepare(options);
            let client = format!("--client=ip:127.0.0.1,{port}");
            Run::of(fio.command().args(["--output-format=json", &client, "job.fio"]))
        };
        let good = remotely("filename=emu,size=1m rw=randwrite verify=crc32c page_size=2m");
        let bad = remotely("filename=emu page_size=3k");
        let unflushed = remotely("filename=emu,size=1m,fault=flush_error rw=write");
        server.kill().and_then(|()| server.wait()).unwrap();
        assert_eq!(ios(&good.jobs()[0], "read"), 256);
        assert!(format!("{}{}", bad.stdout, bad.stderr).contains("not a page size"));
        unflushed.fails(&["may not be on the medium"]);
    });
}
