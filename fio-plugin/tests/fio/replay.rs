//! Replaying a log with `read_iolog`.

use crate::*;

/// A log that writes one block to each of `files`.
fn log_of(files: &[&str]) -> String {
    let entries =
        files.iter().map(|file| format!("{file} add\n{file} open\n{file} write 0 4096\n"));
    format!("fio version 2 iolog\n{}", entries.collect::<String>())
}

#[test]
fn a_log_is_replayed_on_the_jobs_device() {
    let entries = (0..3000).map(|index| match index {
        2500 => "/dev/sdz write 0 65536\n".to_owned(),
        _ => format!("/dev/sdz {} {} 4096\n", ["write", "read"][index % 2], index / 2 * 4096),
    });
    let log = format!(
        "fio version 2 iolog\n/dev/sdz add\n/dev/sdz open\n{}/dev/sdz close\n",
        entries.collect::<String>()
    );
    each_fio(|fio| {
        fio.write("log", &log);
        for options in ["filename=emu", "replay_redirect=emu", "filename=emu read_iolog_chunked=1"]
        {
            let job = &fio.run(&format!("read_iolog=log iodepth=4 {options}")).jobs()[0];
            assert_eq!((ios(job, "write"), ios(job, "read")), (1500, 1500), "{options}");
        }
        fio.run("read_iolog=log filename=emu,size=1m").fails(&["past the end"]);
    });
}

#[test]
fn a_log_of_another_device_is_noted_and_two_are_not_merged_unasked() {
    const P: &str = "emu,size=1m,serial=P";
    const Q: &str = "emu,size=1m,serial=Q";
    each_fio(|fio| {
        fio.write("p.yaml", &format!("version: 1\ntarget:\n  device: {P}\n"));
        let replay = |files: &[&str], options: &str| {
            fio.write("log", &log_of(files));
            fio.run(&format!("read_iolog=log {options}"))
        };
        for own in [format!("filename={P}"), "vroom_profile=p.yaml".into()] {
            replay(&[Q], &own).notes(&format!("the log names {Q}, and is replayed on {P}"));
            assert!(!replay(&[P], &own).stderr.contains("the log names"));
            for files in [[P, Q], ["one", "two"]] {
                replay(&files, &own).fails(&["the log names both", "replay_redirect"]);
                let merged = replay(&files, &format!("{own} replay_redirect={P}"));
                assert_eq!(ios(&merged.jobs()[0], "write"), 2);
            }
        }
        let both = format!("filename={P}:{Q}");
        assert_eq!(ios(&replay(&[Q, P], &both).jobs()[0], "write"), 2);
        replay(&[P, "emu,file=r.img"], &both).fails(&["none of the job's devices"]);
        assert!(!fio.has("r.img"));
    });
}

#[test]
fn a_second_device_in_a_later_chunk_ends_the_job() {
    let log = format!(
        "{}{}two add\ntwo open\ntwo write 0 4096\n",
        log_of(&["one"]),
        "one read 0 4096\n".repeat(50)
    );
    each_fio(|fio| {
        fio.write("log", &log);
        let chunked = "filename=emu read_iolog=log read_iolog_chunked=1";
        fio.run(chunked).fails(&["the log names both one and two"]);
        fio.run(&format!("{chunked} io_submit_mode=offload")).fails(&["read_iolog_chunked"]);
    });
}
