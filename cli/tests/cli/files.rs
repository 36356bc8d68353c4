//! No command loses a user's file, or makes one that was not asked for.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, chown, lchown, symlink},
};

use crate::{Place, common::*};

const PROFILE: &str =
    "version: 1\nname: n\ntarget: {device: emu}\nrepeat: 3\nworkloads: {number_ios: 100}\n";

fn with_runs(names: &[&str]) -> Place {
    let place = Place::new();
    place.write("p.yaml", PROFILE);
    for name in names {
        place.run(&format!("run p.yaml --out {name}")).succeeds();
    }
    place
}

fn names_in(place: &Place, directory: &str) -> Vec<String> {
    let name = |entry: fs::DirEntry| entry.file_name().into_string().unwrap();
    let mut names: Vec<_> =
        fs::read_dir(place.path(directory)).unwrap().flatten().map(name).collect();
    names.sort();
    names
}

#[test]
fn an_input_is_never_overwritten_under_any_name() {
    let place = with_runs(&["base", "new"]);
    symlink("base", place.path("link")).unwrap();
    let before = ["base", "new"].map(|run| place.read(&format!("{run}/results.json")));
    for arguments in [
        "run p.yaml --baseline base --out nope/../base",
        "run p.yaml --baseline base --out nope/../link/.",
        "compare base new --out nope/../base",
        "compare base new --out new",
    ] {
        place.run(arguments).exits(3, &["would overwrite", "--out"]);
    }
    assert_eq!(["base", "new"].map(|run| place.read(&format!("{run}/results.json"))), before);
    assert!(!place.path("nope").exists());
}

#[test]
fn a_second_run_keeps_the_results_of_the_first() {
    let place = with_runs(&[]);
    let mut all = Vec::new();
    for _ in 0..3 {
        place.run("run p.yaml --out out").succeeds();
        all.push(place.read("out/results.json"));
    }
    let kept = |name: &String| place.read(&format!("out/earlier/{name}/results.json"));
    assert_eq!(names_in(&place, "out/earlier").iter().map(kept).collect::<Vec<_>>(), all[..2]);
}

#[test]
fn two_runs_at_once_never_share_a_directory() {
    let place = with_runs(&[]);
    place.write("long.yaml", "version: 1\nworkloads: {device: emu, runtime: 1h, rate_iops: 10}");
    let first = command("run long.yaml --out out").current_dir(&place.0).spawn().unwrap();
    vroom_guest::wait_until("it has started", || place.path("out/report.html").exists());
    place.run("run p.yaml --out out").exits(3, &["another run is writing"]);
    signal(first, "INT").exits(130, &[]);
}

#[test]
fn a_file_that_we_did_not_make_is_never_replaced() {
    let place = with_runs(&["a", "b"]);
    for name in ["summary.md", "results.csv", "junit.xml", "report.html", "results.json"] {
        place.write(name, "mine");
        for arguments in ["report a b", "run p.yaml --out .", "compare a b --out ."] {
            place.run(arguments).exits(3, &["--out"]);
        }
        assert_eq!(place.read(name), "mine");
        fs::remove_file(place.path(name)).unwrap();
    }
    assert_eq!(names_in(&place, "."), ["a", "b", "p.yaml"]);

    place.run("report a b --out a").exits(3, &["has a run's results"]);
    for arguments in ["report a b", "report b a", "report a"] {
        place.run(arguments).succeeds();
    }
}

#[test]
fn an_output_is_replaced_only_by_whole_data() {
    let place = Place::new();
    place.write("keep", "precious");
    place.run("read emu,fault=read_error --length 4k --output keep").exits(1, &[]);
    place.run("read emu,fault=read_error@9 --length 9m --output keep").exits(1, &[]);
    place.run("read emu,fault=read_error --length 4k --output new").exits(1, &[]);
    // The file size limit stands in for a full disk.
    let limited = "trap '' XFSZ; ulimit -f 64; vroomctl read emu --length 1m --output keep";
    place.shell(limited).exits(1, &["too large"]);
    assert_eq!(
        (place.read("keep"), names_in(&place, ".")),
        ("precious".into(), vec!["keep".into()])
    );

    place.shell("echo data | vroomctl write emu,file=image,size=1m --offset 0").succeeds();
    place.run("read emu --length 4k --output image").exits(3, &["is an emulator image"]);
    place.shell("vroomctl read emu,file=image --length 4 --output /dev/stdout >>keep").succeeds();
    assert_eq!(place.read("keep"), "preciousdata");
}

#[test]
fn a_replaced_file_keeps_its_link_owner_and_mode() {
    let place = with_runs(&["out"]);
    place.write("data", "old");
    symlink("data", place.path("link")).unwrap();
    symlink("absent", place.path("dangling")).unwrap();
    fs::rename(place.path("out/summary.md"), place.path("published")).unwrap();
    symlink("../published", place.path("out/summary.md")).unwrap();
    let files = ["data", "published", "out/results.json"].map(|name| place.path(name));
    for file in &files {
        fs::set_permissions(file, Permissions::from_mode(0o640)).unwrap();
        // Ignore a failure, because only root can change a file's owner.
        let _ = chown(file, Some(65534), Some(65534));
    }
    let attributes = || {
        let all = files.iter().map(|file| file.metadata().unwrap());
        all.map(|file| (file.uid(), file.gid(), file.mode())).collect::<Vec<_>>()
    };
    let before = attributes();

    place.run("read emu --length 2 --output link").succeeds();
    place.run("read emu --length 2 --output dangling").succeeds();
    place.write("p.yaml", PROFILE.replace("name: n", "name: second"));
    place.run("run p.yaml --out out").succeeds();
    assert_eq!([place.read("data"), place.read("absent")], ["\0\0"; 2]);
    assert!(place.read("published").contains("second"));
    assert_eq!(attributes(), before);
}

#[test]
fn a_command_that_only_reads_creates_no_image() {
    let place = Place::new();
    for command in [
        "identify DEVICE",
        "log smart DEVICE",
        "feature get DEVICE",
        "regs DEVICE",
        "flush DEVICE",
        "self-test DEVICE",
        "read DEVICE",
        "bench emu DEVICE",
        "protection DEVICE",
        "iotlb DEVICE",
        "run protection --device DEVICE",
        "run protection --device DEVICE --dry-run",
        "passthru admin DEVICE -O 6 --cdw10 1 -l 4k",
        "passthru io DEVICE -O 8 --dry-run",
    ] {
        place.run(&command.replace("DEVICE", "emu,file=missing.img")).exits(2, &["no image"]);
        assert_eq!(names_in(&place, "."), [""; 0], "{command}");
    }
}

#[test]
fn no_part_of_a_profile_is_dropped_at_a_control_character() {
    let place = Place::new();
    for character in ['\0', '\x1a'] {
        let text = format!("version: 1\nworkloads:\n  rw: write\n{character}  size: 1m\n");
        place
            .write("p.yaml", text)
            .run("run p.yaml --device emu --dry-run")
            .exits(2, &["line 4", "control character"]);
    }
}

#[test]
fn a_file_that_a_rename_would_change_is_written_in_place() {
    // A POSIX ACL: user::rw-, user:65534:r--, group::---, mask::r--, other::---.
    const ACL: &[u8] = b"\x02\0\0\0\x01\0\x06\0\xff\xff\xff\xff\x02\0\x04\0\xfe\xff\0\0\
        \x04\0\0\0\xff\xff\xff\xff\x10\0\x04\0\xff\xff\xff\xff\x20\0\0\0\xff\xff\xff\xff";
    let place = Place::new();
    fs::create_dir(place.path("closed")).unwrap();
    let files = ["linked", "with-acl", "theirs", "closed/file"];
    files.iter().for_each(|name| _ = place.write(name, "old content"));
    fs::hard_link(place.path("linked"), place.path("twin")).unwrap();
    let flags = rustix::fs::XattrFlags::empty();
    let has_acl =
        rustix::fs::setxattr(place.path("with-acl"), "system.posix_acl_access", ACL, flags).is_ok();
    fs::set_permissions(place.path("theirs"), Permissions::from_mode(0o664)).unwrap();
    let is_theirs = chown(place.path("theirs"), Some(65534), None).is_ok();
    fs::set_permissions(place.path("closed"), Permissions::from_mode(0o555)).unwrap();

    // Without capabilities, root is subject to file owners and modes like any other user.
    let user = if is_theirs { "setpriv --bounding-set -all " } else { "" };
    for (name, applies) in files.into_iter().zip([true, has_acl, is_theirs, true]) {
        let inode = || place.path(name).metadata().unwrap().ino();
        let (before, read) = (inode(), format!("--length 2 --output {name}"));
        place.shell(&format!("{user}vroomctl read emu,fault=read_error {read}")).exits(1, &[]);
        assert_eq!(place.read(name), "old content");
        place.shell(&format!("{user}vroomctl read emu {read}")).succeeds();
        assert!(place.read(name) == "\0\0" && (inode() == before || !applies), "{name}");
    }
    assert_eq!(names_in(&place, "."), ["closed", "linked", "theirs", "twin", "with-acl"]);
    fs::set_permissions(place.path("closed"), Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn what_another_user_has_put_in_a_sticky_directory_is_not_written() {
    let place = Place::new();
    fs::create_dir(place.path("tmp")).unwrap();
    fs::set_permissions(place.path("tmp"), Permissions::from_mode(0o1777)).unwrap();
    place.write("secret", "old").write("tmp/file", "old").write("tmp/ours", "old");
    let links = [("../secret", "tmp/link"), ("../new", "tmp/dangling"), ("tmp/link", "indirect")];
    links.iter().for_each(|(target, name)| symlink(target, place.path(name)).unwrap());
    place.run("read emu --length 2 --output tmp/ours").succeeds();
    place.run("read emu --length 2 --output secret/below").exits(2, &["Not a directory"]);

    // Only root can change a file's owner, so the checks below are skipped for other users.
    let give_away = |name| lchown(place.path(name), Some(65534), None).is_ok();
    if ["tmp/file", "tmp/link", "tmp/dangling"].into_iter().all(give_away) {
        for name in ["tmp/file", "tmp/link", "tmp/dangling", "indirect"] {
            place.run(&format!("read emu --length 2 --output {name}")).exits(2, &["another user"]);
        }
    }
    assert_eq!([place.read("secret"), place.read("tmp/file")], ["old"; 2]);
    assert!(!place.path("new").exists());
}

#[test]
fn an_edited_report_and_another_tools_are_never_lost() {
    let place = with_runs(&["out"]);
    let [summary, junit] =
        ["summary.md", "junit.xml"].map(|name| place.read(&format!("out/{name}")));
    let annotated = summary.clone() + "The fan was off.";
    place.write("junit.xml", junit.replace("<testsuite name=\"n", "<testsuite name=\"pytest"));
    place.run("run p.yaml --out .").exits(3, &["junit.xml"]);
    place.write("out/summary.md", &annotated);
    for arguments in ["run p.yaml --out out", "report out --out out"] {
        place.run(arguments).exits(3, &["summary.md", "edited"]);
    }

    // Release 0.1.0 wrote no checksums, so its reports may have been edited.
    fs::remove_file(place.path("out/.vroom-checksums")).unwrap();
    for _ in 0..2 {
        place.run("run p.yaml --out out").succeeds();
    }
    let mut kept = names_in(&place, "out/earlier");
    kept.retain(|name| name.starts_with("reports"));
    assert_eq!(kept.len(), 1);
    assert_eq!(place.read(&format!("out/earlier/{}/summary.md", kept[0])), annotated);
}

#[test]
fn without_a_manifest_any_report_beside_our_results_is_kept() {
    let place = with_runs(&["out"]);
    fs::remove_file(place.path("out/.vroom-checksums")).unwrap();
    place.write("out/junit.xml", "mine").run("report out").succeeds();
    let [kept] = &names_in(&place, "out/earlier")[..] else { panic!("one folder is kept") };
    assert_eq!(place.read(&format!("out/earlier/{kept}/junit.xml")), "mine");
}

#[test]
fn without_a_manifest_or_results_no_report_is_taken_for_ours() {
    let place = with_runs(&["a", "b"]);
    place.run("report a b --out both").succeeds();
    fs::remove_file(place.path("both/.vroom-checksums")).unwrap();
    place.run("report a b --out both").exits(3, &["not made by vroomctl"]);
}
