//! Ordinary jobs on the emulator.

use crate::*;

const AWKWARD: &str = "emu,mdts=3,queue_entries=8,slow_latency=200us,slow_percent=20";

#[test]
fn the_shipped_jobs_run() {
    each_fio(|fio| {
        for device in ["emu", AWKWARD] {
            assert_verified(&fio.run_shipped(&shipped("verify.fio"), device, &[]));
        }
        for (file, count) in [("thesis.fio", 8), ("fastest-read.fio", 1)] {
            let text = fs::read_to_string(shipped(file)).unwrap();
            let lines = text
                .lines()
                .map(|line| if line.starts_with("runtime=") { "runtime=20ms" } else { line });
            fio.write("short.fio", &lines.collect::<Vec<_>>().join("\n"));
            assert_eq!(fio.run_shipped("short.fio", "emu,size=64m", &[]).len(), count);
        }
    });
}

#[test]
fn every_way_of_verifying_and_batching_passes() {
    let variants = [
        "verify=md5 loops=3",
        "verify=sha256 verify_backlog=8 bs=1536 size=1536k",
        "verify=pattern verify_pattern=0xdeadbeef",
        "verify=xxhash verify_async=2 verify_interval=512",
        "verify=crc32c iodepth_batch_submit=16 iodepth_batch_complete_min=8 iodepth_batch_complete_max=16",
        "verify=crc32c iodepth_batch_complete_min=0 iodepth_batch_complete_max=4",
        "verify=crc32c iodepth=100 fdatasync=7 fsync_on_close=1 sync=1",
        "verify=crc32c rate_iops=20000 iomem=mmap",
        "verify=crc32c thread=1 create_serialize=0",
    ];
    let sections = variants
        .iter()
        .enumerate()
        .map(|(index, options)| format!("[{index}] offset={}m {options} ", 2 * index));
    let all = format!(
        "filename={AWKWARD} rw=randwrite size=1m iodepth=32 {}",
        sections.collect::<String>()
    );
    each_fio(|fio| {
        for job in fio.run(&all).jobs() {
            assert!(ios(&job, "write") >= 256 && ios(&job, "read") >= 256, "{}", job["jobname"]);
        }
    });
}

#[test]
fn jobs_and_files_that_name_one_device_share_its_data() {
    let files = "emu,size=1m,namespaces=2,ns=1:emu,size=1m,namespaces=2,ns=2:emu,size=1m,lba=4k";
    let both = |second: &str| {
        format!(
            "verify=crc32c iodepth=8 [write] filename={files} rw=write do_verify=0 [read] stonewall rw=read filename={second}"
        )
    };
    each_fio(|fio| {
        let jobs = fio.run(&both(files)).jobs();
        assert_eq!((ios(&jobs[0], "write"), ios(&jobs[1], "read")), (768, 768));
        fio.run(&both("emu,size=1m,serial=OTHER")).fails(&["verify: bad magic"]);
    });
}

#[test]
fn buffers_are_as_large_as_fio_has_made_its_own() {
    each_fio(|fio| {
        // With trimwrite, each write has the length of the trim before it.
        for depth in [1, 4] {
            // Older releases have no randtrimwrite.
            let known = Run::of(fio.command().arg("--cmdhelp=rw")).stdout;
            for rw in ["trimwrite", "randtrimwrite"].into_iter().filter(|rw| known.contains(rw)) {
                let options = format!("filename=emu,size=1m rw={rw} bs=4k,4k,8k iodepth={depth}");
                let job = &fio.run(&options).jobs()[0];
                assert!(ios(job, "write") > 32 && ios(job, "trim") > 32, "{options}");
            }
        }
        fio.run("filename=emu,size=1m rw=write verify=crc32c iomem_align=512 bs=12k").jobs();
    });
}

#[test]
fn auto_gives_way_to_an_explicit_choice_in_either_order() {
    each_fio(|fio| {
        for jobs in ["[a] [b] page_size=2m", "[b] page_size=2m [a]"] {
            assert_eq!(fio.run(&format!("filename=emu,size=1m {jobs}")).jobs().len(), 2);
        }
        fio.run("filename=emu,size=1m [a] page_size=4k [b] page_size=2m").fails(&["open already"]);
    });
}

#[test]
fn each_job_has_its_own_timeout() {
    each_fio(|fio| {
        fio.run(
            "filename=emu,size=4k,fault=stall=3000@2+ [first] \
             [second] stonewall command_timeout=20ms",
        )
        .fails(&["did not answer in time"]);
        fio.run(
            "filename=emu,size=4k,fault=stall=300@2+ [first] command_timeout=20ms \
             [second] stonewall",
        )
        .jobs();
    });
}

#[test]
fn a_drive_that_gets_less_host_memory_than_it_wants_is_noted() {
    each_fio(|fio| {
        let run = |mib| fio.run(&format!("filename=emu,size=4k,fault=host_memory={mib}"));
        run(256).notes("of the 256 MiB of host memory that it asks for");
        let enough = run(8);
        assert!(enough.jobs().len() == 1 && !enough.stderr.contains("host memory"));
    });
}

#[test]
fn a_profile_gives_the_device_and_the_options_are_described() {
    each_fio(|fio| {
        fio.write("target.yaml", "version: 1\ntarget:\n  device: emu,size=40k\n");
        assert_eq!(ios(&fio.run("vroom_profile=target.yaml").jobs()[0], "read"), 10);
        assert_eq!(
            ios(&fio.run("vroom_profile=target.yaml filename=emu,size=8k").jobs()[0], "read"),
            2
        );

        let help = Run::of(fio.command().arg(format!("--enghelp={}", library().display())));
        let names: Vec<_> = help.stdout.lines().filter_map(|line| line.split(' ').next()).collect();
        assert_eq!(
            names.join(" "),
            "backend page_size completion data_pointer sq_memory shadow_doorbells pi_mode destroy \
             vroom_profile command_timeout admin_timeout vroom_counts writefua pi_act pi_chk apptag apptag_mask \
             enable_interrupts enable_sgl zone_append initial_zone_reset"
        );
    });
}
