//! Mistakes in a job. None may crash or hang fio, create or delete a file, or let fio exit with 0.

use std::os::unix::fs::PermissionsExt;

use crate::*;

#[test]
fn what_cannot_work_is_refused_by_name() {
    each_fio(|fio| {
        fio.write("emu", "precious");
        for (options, cause) in [
            ("size=1m", "names no device"),
            ("filename=data.bin size=1m rw=write", "is not a device"),
            ("filename=0000:7f:1e.7", "filename=0000.7f.1e.7"),
            ("filename=trtype=PCIe_ _traddr=0000:7f:1e.7_ _ns=1", "split"),
            (
                "filename=trtype:PCIe_ _traddr:0000:7f:1e.7_ _ns:1",
                "filename=trtype=PCIe traddr=0000.7f.1e.7 ns=1",
            ),
            ("filename=emu,lba=4k bs=512", "bs is 512 bytes"),
            ("filename=emu offset=100", "offset is 100 bytes"),
            ("filename=emu rw=randread blockalign=100 norandommap", "blockalign"),
            ("filename=emu,namespaces=2", "ns=ID"),
            ("filename=emu backend=spdk", "not a backend"),
            ("filename=emu backend=vfio", "name a real drive"),
            ("filename=emu page_size=3k", "not a page size"),
            ("filename=emu vroom_profile=missing.yaml", "missing.yaml"),
            ("filename=emu,file=missing.img", "no image"),
            ("filename=emu,file=missing.img rw=write allow_file_create=0", "no image"),
            ("filename=emu vroom_counts=emu", "other than JSON lines"),
            ("filename=emu vroom_counts=.", "not a regular file"),
            ("filename=emu pre_read=1", "pre_read"),
            ("directory=. size=1m rw=write", "names no device"),
            ("filename=emu create_serialize=0", "thread=1"),
            ("filename=emu,queues=2 numjobs=3 number_ios=100 thinktime=10ms", "all 2"),
            ("filename=emu,size=1t bs=1g iodepth=2000", "memory"),
        ] {
            fio.run(&format!("unlink=1 {options}")).fails(&[cause]);
        }
        fio.run("filename=emu size=1m rw=write unlink=1 unlink_each_loop=1 loops=2").jobs();
        let mut names: Vec<_> =
            fs::read_dir(&fio.directory).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        names.sort();
        assert_eq!(names, ["emu", "job.fio"]);
        assert_eq!(fs::read_to_string(fio.directory.path().join("emu")).unwrap(), "precious");
    });
}

#[test]
fn a_faulty_drive_fails_the_job() {
    each_fio(|fio| {
        let run = |fault: &str, options: &str| {
            fio.run(&format!("filename=emu,size=1m,fault={fault} iodepth=4 {options}"))
        };
        run("corrupt_write@9", "rw=write verify=crc32c").fails(&["verify failed", "offset 32768"]);
        run("read_error@9", "rw=read")
            .fails(&["4096 bytes at byte 32768 failed: unrecovered read error"]);
        for flush in ["fsync=8", "end_fsync=1", "fsync_on_close=1"] {
            run("flush_error", &format!("rw=write {flush}"))
                .fails(&["a flush failed: write fault"]);
        }
        let mended =
            run("busy@3,fault=lose_completion@9", "rw=write verify=crc32c command_timeout=50ms");
        assert!(
            mended.jobs().len() == 1
                && mended.stderr.contains("retries: 2")
                && mended.stderr.contains("resets: 1"),
            "{}",
            mended.stderr
        );
        run("flush_error", "rw=rw fsync=8 continue_on_error=read").fails(&["a flush failed"]);
        run("remove@9", "rw=read").fails(&["the drive is gone", "No such device"]);
        run("stall@9+", "rw=read command_timeout=20ms")
            .fails(&["did not answer in time", "timed out"]);
        let carried_on = run("read_error@9", "rw=read continue_on_error=read");
        assert!(carried_on.stdout.contains("\"total_err\" : 1"), "{}", carried_on.stdout);
    });
}

#[test]
fn an_ignored_error_leaves_the_json_valid() {
    each_fio(|fio| {
        for (fault, job) in
            [("read_error", "read"), ("write_error", "write"), ("flush_error", "write fsync=8")]
        {
            let mut command = fio.prepare(&format!(
                "filename=emu,size=1m,fault={fault}@9 rw={job} \
                 ignore_error=EIO,EIO error_dump=0 continue_on_error=all"
            ));
            assert_eq!(Run::of(command.arg("--output=out.json")).status, Some(0), "{fault}");
            let output = fio.read("out.json");
            let document: Value = serde_json::from_str(&output).expect(&output);
            assert_eq!(document["jobs"][0]["total_err"], 1, "{fault}");
        }
    });
}

#[test]
fn a_fio_that_is_not_what_it_claims_is_refused() {
    let original = fs::read("/usr/bin/fio").unwrap();
    let version = Command::new("/usr/bin/fio").arg("--version").output().unwrap().stdout;
    let version = format!("{}\0", String::from_utf8(version).unwrap().trim());
    for (claim, cause) in [
        ("fio-3.99", "does not know the structures of fio-3.99"),
        ("fio-3.41", "laid out differently"),
    ] {
        let mut patched = original.clone();
        for at in (0..original.len()).filter(|&at| original[at..].starts_with(version.as_bytes())) {
            patched[at..at + claim.len()].copy_from_slice(claim.as_bytes());
        }
        let directory = tempfile::tempdir().unwrap();
        let draft = directory.path().join("draft");
        let binary = directory.path().join("fio");
        fs::write(&draft, patched).unwrap();
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o755)).unwrap();
        // Create the binary with `cp`. If this process wrote the file itself, another test's forked
        // child could inherit the open descriptor, and the file could then not be executed.
        assert!(Command::new("cp").args([&draft, &binary]).status().unwrap().success());
        Fio { binary: binary.display().to_string(), directory }
            .run("filename=emu size=1m")
            .fails(&[cause]);
    }
}
