//! Job files that were written for libaio, io_uring, io_uring_cmd or SPDK.

use crate::*;

#[test]
fn options_that_ask_for_nothing_more_are_accepted() {
    let jobs = "filename=emu,size=64k rw=randwrite verify=crc32c stonewall \
        [libaio] userspace_reap nowait=1 libaio_vectored=1 cmdprio_percentage=20,10 cmdprio_class=1 \
        cmdprio=0 cmdprio_hint=1 cmdprio_bssplit=4k/25/1/1:4k/75/3/2,4k/0 \
        [io_uring] hipri fixedbufs=1 registerfiles sqthread_poll=1 sqthread_poll_cpu=0 \
        nonvectored=1 uncached=1 force_async=4 \
        [io_uring_cmd] cmd_type=nvme writefua=1 readfua=0 write_mode=write verify_mode=read deac=0 \
        md_per_io_size=0 \
        [spdk] thread=1 mem_size_mb=512 shm_id=-1 hostnqn=nqn.2016-06.io.spdk:host enable_sgl=0 \
        enable_wrr=0 high_weight=32 zone_append=0 initial_zone_reset=0 log_flags=nvme,vmd";
    each_fio(|fio| {
        let jobs = fio.run(jobs).notes("the cmdprio options have no effect");
        assert_eq!(jobs.iter().map(|job| ios(job, "read")).collect::<Vec<_>>(), [16; 4]);
    });
}

#[test]
fn a_directory_does_not_change_the_device() {
    each_fio(|fio| {
        let jobs = "verify=crc32c [write] directory=. numjobs=2 filename=emu,size=64k rw=write \
                    size=32k offset_increment=32k do_verify=0 [read] stonewall filename=emu,size=64k";
        assert_eq!(ios(&fio.run(jobs).jobs()[2], "read"), 16);
    });
}

#[test]
fn options_that_cannot_be_honoured_are_refused_in_words() {
    each_fio(|fio| {
        for (option, why) in [
            ("sge_size=512", "SGL"),
            ("enable_wrr=1", "round robin"),
            ("cmd_type=bsg", "NVMe"),
            ("write_mode=uncor", "Write command"),
            ("verify_mode=compare", "reading"),
            ("readfua=1", "only on writes"),
            ("spdk_json_conf=bdev.json", "block devices"),
        ] {
            fio.run(&format!("filename=emu,file=image rw=write size=4k {option}"))
                .fails(&[&format!("the option {option} is not supported"), why]);
        }
        fio.run("filename=emu enable_sgl=1 data_pointer=prp").fails(&["contradicts data_pointer"]);
        assert!(!fio.has("image"));
    });
}

#[test]
fn writefua_makes_writes_durable() {
    each_fio(|fio| {
        // The final flush fails and the cache is lost, so only writes with Force Unit Access
        // survive.
        let device = "filename=emu,size=64k,fault=lose_cache,file=";
        for (writefua, survives) in [(0, false), (1, true)] {
            let job = format!("verify=crc32c rw=write {device}{writefua}");
            fio.run(&format!("{job},fault=flush_error@1+ do_verify=0 writefua={writefua}"))
                .fails(&["write fault"]);
            assert_eq!(fio.run(&format!("{job} verify_only=1")).status == Some(0), survives);
        }
    });
}

#[test]
fn every_option_of_this_fios_own_engines_is_known() {
    each_fio(|fio| {
        for engine in ["io_uring", "libaio"] {
            let help = Run::of(fio.command().arg(format!("--enghelp={engine}"))).stdout;
            let names = help.lines().filter_map(|line| line.split([' ', ':']).next());
            let options: Vec<_> = names.map(|name| format!("{name}=0")).collect();
            assert!(options.contains(&"nowait=0".into()), "{help}");
            let run = Run::of(fio.prepare(&options.join(" ")).arg("--parse-only"));
            assert_eq!(run.status, Some(0), "{}", run.stderr);
        }
    });
}
