//! The forwarder and the generator, on the emulated card.

use serde_json::Value;

use vroom::{
    emulator::{Iommu, TraceEvent},
    net::{CardSet, Options, Wiring},
};

use crate::{Place, common::*};

#[track_caller]
fn counts_agree(result: &Value) {
    for card in list(result, "/targets") {
        let received = number(card, "/received") + number(card, "/too_long");
        assert!(
            received == card["card"]["received"] && card["sent"] == card["card"]["sent"],
            "{card}"
        );
    }
}

#[test]
fn every_mode_and_page_size_forwards_and_generates_with_no_fault() {
    let modes = ["static", "strict", "deferred", "ring", "strict_linear", "deferred_linear"];
    for (mode, pages) in modes.into_iter().zip(["4k", "2m"].into_iter().cycle()) {
        let flags = format!("--protection {mode} --page-size {pages} --ring 72 --packets 3000");
        let forwarded = json(&format!("net fwd emu-nic,iommu=table,burst=50 emu-nic {flags}"));
        assert!(
            number(&forwarded, "/sent") >= 3000.0 && forwarded["sent"] == forwarded["received"]
        );
        let generated =
            json(&format!("net gen emu-nic,iommu=table emu-nic {flags} --packet-bytes 1514"));
        assert!(generated["received"] == 3000 && generated["reordered"] == 0, "{generated}");
        for result in [forwarded, generated] {
            assert!(result["dropped"] == 0 && result["iommu"]["faults"] == 0, "{result}");
            assert_eq!(result["mapping"].is_null(), mode == "static");
            counts_agree(&result);
        }
    }
}

#[test]
fn the_generator_finds_what_the_cable_did_and_keeps_below_its_rate() {
    let result = json("net gen emu-nic,lose=100,delay=331 emu-nic --packets 10k --rate 200k");
    let found = ["sent", "received", "lost", "dropped", "reordered"].map(|key| &result[key]);
    assert_eq!(found, [10_000, 9900, 100, 100, 30]);
    assert!(number(&result, "/seconds") >= 0.0499 && number(&result, "/latency_ns/p50") > 0.0);
}

#[test]
fn a_generator_that_is_too_slow_misses_its_rate_in_a_short_run_too() {
    // Each frame misses the IOTLB at least twice, so at most 10,000 leave in a second.
    let result = json("net gen emu-nic,iotlb=1,iotlb_miss=50us --rate 15k --runtime 100ms");
    assert!(result["rate"]["missed"] == true, "{result}");
}

#[test]
fn frames_without_a_place_are_counted_as_dropped() {
    let long = json("net fwd emu-nic,frame=700,burst=4 emu-nic --buffer-bytes 256 --packets 2000");
    assert!(long["targets"][1]["sent"] == 0 && number(&long, "/dropped") > 0.0, "{long}");
    assert!(long["dropped"] == long["targets"][0]["too_long"] && warns(&long, "buffer-bytes"));
    let flood = json("net fwd emu-nic,rate=1000m emu-nic,rate=1 --packets 2000");
    assert!(flood["dropped"] == flood["targets"][0]["card"]["missed"] && flood["dropped"] != 0);
    [long, flood].iter().for_each(counts_agree);
}

#[test]
fn the_iotlb_starts_to_miss_where_hubers_table_does() {
    let mut misses = Vec::new();
    for (ring, pages) in [
        (512, [1160, 584, 296, 152, 80]),
        (256, [644, 324, 164, 84, 44]),
        (128, [388, 196, 100, 52, 28]),
    ] {
        for (bytes, pages) in [4096, 2048, 1024, 512, 256].into_iter().zip(pages) {
            let run = |size| {
                let cards = "emu-nic,iotlb=64,iotlb_miss=0,burst=32 emu-nic,burst=32,seed=1";
                let flags = format!("--ring {ring} --buffer-bytes {bytes} --page-size {size}");
                json(&format!("net fwd {cards} {flags} --packets 30k"))
            };
            let (small, large) = (run("4k"), run("2m"));
            assert_eq!(small["working_set_pages"], pages);
            // Each page misses once, when it is first used.
            assert!(number(&large, "/iommu/misses") <= 6.0, "{large}");
            misses.push((pages, (number(&small, "/iommu/misses") - pages as f64).max(0.0) / 30e3));
        }
    }
    misses.sort_by_key(|&(pages, _)| pages);
    assert!(misses.iter().all(|&(pages, each)| (each == 0.0) == (pages <= 52)), "{misses:?}");
    // In Huber's measurements, throughput falls most steeply from 80 to 152 pages, and is at its
    // floor from 584 pages on.
    let rising = &misses[2..7];
    assert!(rising.windows(2).all(|pair| pair[0].1 < pair[1].1), "{misses:?}");
    assert!(misses[12..].iter().all(|&(_, each)| each > 0.7), "{misses:?}");
}

#[test]
fn the_wrong_thing_is_refused_with_its_cause() {
    for (arguments, status, cause) in [
        ("net fwd emu-nic", 2, "needs two"),
        ("net fwd emu-nic emu-nic --rate 1m", 2, "takes no rate"),
        ("net fwd emu-nic emu", 2, "emulated drive"),
        ("net fwd emu-nic,iotlb=8 emu-nic,iotlb=16", 2, "one IOMMU"),
        ("net fwd emu-nic emu-nic --backend vfio", 2, "no PCI device"),
        ("net gen emu-nic --ring 100", 2, "multiple of 8"),
        ("net gen emu-nic --batch 512", 2, "1 to 511"),
        ("net gen emu-nic --buffer-bytes 3000", 2, "256, 512"),
        ("net gen emu-nic --packet-bytes 59", 2, "60 to 1514"),
        ("net gen emu-nic --packet-bytes 600 --buffer-bytes 512", 2, "does not fit"),
        ("net gen emu-nic,size=1g", 2, "takes no \"size\""),
        ("net gen emu-nic,link=down", 3, "no link"),
        ("bench emu-nic", 2, "vroomctl net"),
    ] {
        vroomctl(arguments).exits(status, &[cause]);
    }
}

#[test]
fn memory_that_is_not_mapped_is_not_sent_and_a_dropped_card_has_stopped() -> vroom::Result<()> {
    let targets = ["emu-nic,iommu=table".parse()?, "emu-nic".parse()?];
    let mut set = CardSet::open(&targets, &Options::default(), Wiring::Cable)?;
    let nics = set.emulators().to_vec();
    let Some(Iommu::Table(iommu)) = nics[0].bus().iommu() else { unreachable!() };
    let mut send = || -> vroom::Result<usize> {
        set.cards[0].transmit(&mut Vec::from_iter(set.pool.take(60)))?;
        Ok(set.cards[1].receive(&mut set.pool, &mut Vec::new(), 32)?)
    };
    iommu.start_trace();
    assert_eq!(send()?, 1);
    // The card's first DMA access was to a descriptor, and its second was to the frame's buffer.
    // The pool's next buffers lie right after that buffer.
    let TraceEvent::Access(page) = iommu.take_trace()[1] else { unreachable!() };
    #[allow(unsafe_code)]
    // SAFETY: the range stays reserved, so no other memory gets these addresses.
    unsafe {
        iommu.unmap(page << 12, 8192)
    };
    iommu.invalidate_all();
    assert_eq!(send()?, 0);
    assert!(nics[0].violations()[0].contains("blocked") && set.cards[0].counters()?.sent == 1);
    assert!(nics[1].may_do_dma());
    drop(set);
    assert!(!nics[1].may_do_dma() && nics[1].violations().is_empty());
    Ok(())
}

#[test]
fn a_profile_judges_both_commands_and_draws_its_own_figures() {
    let place = Place::new();
    let profile = "target: {device: ['emu-nic,iotlb=8', emu-nic]}
repeat: 3
workloads:
  - {net: fwd, packets: 2000, matrix: {batch: [4, 32]}}
  - {net: gen, packets: 2000, expect: {max_p99: 1ns}}
figures:
  - {title: 'By <batch>', workloads: fwd, x: batch, y: batch, reference: {name: A & B, points: [[4, 3.5]]}}";
    let results = place.run_profile(profile, "--out first").exits(4, &["p99"]).json();
    let verdicts: Vec<_> = list(&results, "/cases").iter().map(|case| &case["verdict"]).collect();
    assert_eq!(verdicts, ["passed", "passed", "failed"]);
    assert_eq!(number(&results, "/cases/0/samples/2/net/effective_batch").round(), 4.0);
    place.run("report first --out again").succeeds();
    let report = place.read("again/report.html");
    assert!(report == place.read("first/report.html") && report.contains("By &#60;batch&#62;"));
    assert!(report.contains("A &#38; B") && report.contains("Effective batch size"));

    for (right, wrong, cause) in [
        ("packets: 2000, m", "rw: write, m", "takes only runtime"),
        ("net: gen, ", "", "keys of a network workload"),
        ("workloads: fwd", "workloads: fdw", "no workload"),
        ("x: batch", "x: ring", "x cannot be"),
        ("[4, 3.5]", "[4]", "one of y, x and points"),
        ("3.5", "many", "such as 0.77"),
    ] {
        place.run_profile(&profile.replace(right, wrong), "--dry-run").exits(2, &[cause]);
    }
}

#[test]
fn a_baseline_on_other_pages_is_incomparable() {
    let place = Place::new();
    let profile = "target: {device: [emu-nic, emu-nic], page_size: 4k}
repeat: 3
workloads: {net: fwd, packets: 100, expect: {max_regression: 100%}}";
    place.run_profile(profile, "--out small").succeeds();
    place
        .run_profile(&profile.replace("4k", "2m"), "--baseline small")
        .exits(4, &["another backend or page size"]);
}
