use std::fs;

use crate::common::*;

#[test]
fn a_copy_that_ends_inside_a_block_keeps_the_rest_of_the_target() {
    const BYTES: usize = (3 << 20) + 1536;
    let directory = tempfile::tempdir().unwrap();
    let (from, to) = (directory.path().join("from"), directory.path().join("to"));
    let source =
        format!("emu,size={BYTES},mdts=3,slow_latency=1ms,slow_percent=20,file={}", from.display());
    let target = format!("emu,size=4m,lba=4k,queue_entries=4,file={}", to.display());
    json(&format!("bench {source} --rw write --bs 512 --number-ios {}", BYTES / 512));
    json(&format!("bench {target} --rw write --iodepth 1 --number-ios 1024"));
    let (original, mut expected) = (fs::read(&from).unwrap(), fs::read(&to).unwrap());
    expected[4096..][..BYTES].copy_from_slice(&original[4096..]);

    let outcome = json(&format!("copy {source} {target} --verify"));
    assert!(outcome["verified_bytes"] == BYTES && outcome["zero_copy"] == true);
    assert!(fs::read(&to).unwrap() == expected && fs::read(&from).unwrap() == original);
}

#[test]
fn a_bad_copy_is_refused_or_caught() {
    vroomctl("copy emu,size=2m emu,size=1m").exits(3, &["the target only 1048576"]);
    vroomctl("copy emu,file=no-such-image emu").exits(2, &["no image"]);
    vroomctl("copy emu emu,ns=1").exits(3, &["the same namespace"]);
    vroomctl("copy emu,size=1m emu,size=1m,fault=corrupt_write@2 --verify")
        .exits(1, &["at byte 393316"]);
    vroomctl("copy emu,size=1m emu,data=none --verify").exits(1, &["at byte 0"]);
    vroomctl("copy emu,size=1m,namespaces=2,ns=1 emu,size=1m,namespaces=2,ns=2 --verify")
        .succeeds();
}
