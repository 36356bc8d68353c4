//! The IOTLB probe and the protection modes, on the emulator's IOMMUs.

use crate::common::*;

const NOISE: &str = "data=none,jitter=400ns,slow_latency=20us,slow_percent=3";

#[test]
fn the_probe_finds_each_modelled_iotlb_under_noise() {
    for entries in [32.0, 64.0, 100.0, 256.0] {
        let result = json(&format!(
            "iotlb emu,iotlb={entries},iotlb_miss=1us,{NOISE} --max-pages 1024 --samples 2048"
        ));
        assert!(
            (number(&result, "/entries") / entries - 1.0).abs() <= 0.1
                && number(&result, "/miss_ns") >= 800.0,
            "{result}"
        );
    }
    let both = json(
        "iotlb emu,data=none,iotlb=40,iotlb_2m=12,iotlb_miss=1us --page-size 2m,4k --max-pages 64 --rw write --samples 2048",
    );
    assert!(
        list(&both, "/page_sizes").iter().map(|probe| &probe["entries"]).eq([40, 12].iter()),
        "{both}"
    );
}

#[test]
fn the_probe_finds_no_knee_where_there_is_none() {
    let probe = |seed: usize| {
        json(&format!(
            "iotlb emu,{}{NOISE},seed={seed} --max-pages 256 --samples 2048",
            ["", "iotlb=4096,"][seed % 2]
        ))
    };
    assert!((0..20).filter(|&seed| probe(seed)["entries"].is_null()).count() >= 19);
}

#[test]
fn bench_counts_the_pages_that_it_touches_and_the_iommu_agrees() {
    for (arguments, pages) in [
        ("", 34),
        ("--bs 512", 6),
        ("--buffer-size 1m --numjobs 2", 516),
        ("--bs 16k --iodepth 4", 22),
        ("--buffer-size 8m --page-size 2m", 5),
    ] {
        let result = json(&format!("bench emu,iotlb=4096 --number-ios 5000 {arguments}"));
        assert_eq!(result["iommu_pages"], pages, "{arguments}");
        // Creating the queues has loaded their rings already.
        assert!(
            (pages - 4..=pages).contains(&(number(&result, "/targets/0/iommu/misses") as u64)),
            "{arguments}: {result}"
        );
    }
}

#[test]
fn every_mode_verifies_and_invalidates_as_often_as_it_says() {
    for (mode, invalidations) in
        [("static", 0..=0), ("strict", 2000..=2000), ("deferred", 8..=8), ("ring", 1..=2000)]
    {
        let device = "emu,iommu=table,mdts=1,fault=reorder";
        let result = json(&format!(
            "bench {device} --protection {mode} --rw randwrite --bs 12k --number-ios 1000 --verify"
        ));
        assert!(
            result["verified_bytes"] == 1000 * 12288
                && result["protection"] == mode
                && result["mapping"].is_null() == (mode == "static")
        );
        let counted = &result["targets"][0]["iommu"];
        assert!(
            invalidations.contains(&counted["invalidations"].as_u64().unwrap())
                && counted["faults"] == 0,
            "{mode}: {counted}"
        );
        assert_eq!(
            json(&format!(
                "bench {device} --protection {mode} --rw randrw --numjobs 2 --number-ios 2000 --verify"
            ))["errors"],
            0
        );
    }
}

#[test]
fn the_comparison_keeps_measured_and_modelled_apart() {
    let result = json("protection emu,data=none --number-ios 2000");
    let modes = |part: &str| {
        list(&result, part)
            .iter()
            .filter_map(|mode| mode["paper_mode"].as_str())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(modes("/measured"), "none strict+ defer+ riommu- riommu");
    assert_eq!(modes("/modelled"), "none strict strict+ defer defer+ riommu- riommu");
    assert_eq!(result["modelled"][6]["cycles_per_map"], result["measured"][5]["cycles_per_map"]);
    assert!(
        number(&result, "/measured/5/cycles_per_map") > 0.0
            && result["modelled"][1].get("iops").is_none()
    );
}
