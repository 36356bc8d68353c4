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
fn noise_takes_no_point_of_the_curve_below_the_drives_latency() {
    for seed in 0..8 {
        let drive = format!("emu,latency=10us,slow_latency=1ms,slow_percent=40,seed={seed}");
        let result = json(&format!("iotlb {drive} --max-pages 8 --samples 16"));
        let curve = list(&result, "/curve");
        assert!(curve.iter().all(|point| number(point, "/median_ns") >= 10_000.0), "{result}");
    }
}

#[test]
fn bench_counts_the_pages_that_it_touches_and_the_iommu_agrees() {
    for (arguments, pages) in [
        ("", 34u64),
        ("--bs 512", 6),
        ("--buffer-size 1m --numjobs 2", 516),
        ("--bs 16k --iodepth 4", 22),
        ("--rw randwrite --buffer-size 4k", 3),
        ("--buffer-size 8m --page-size 2m", 5),
    ] {
        let result = json(&format!("bench emu,iotlb=4096 --number-ios 5000 {arguments}"));
        assert_eq!(result["iommu_pages"], pages, "{arguments}");
        // The pages of the queues' rings might cause no miss, because creating the queues has
        // already loaded them into the IOTLB.
        assert!(
            (pages.max(4) - 4..=pages)
                .contains(&(number(&result, "/targets/0/iommu/misses") as u64)),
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
fn all_seven_modes_run_on_the_drive_and_the_card_and_spend_their_invalidations() {
    for (arguments, burst) in [
        ("emu,data=none --number-ios 2000 --iodepth 4", 4.0),
        ("emu-nic --packets 2000 --batch 8", 8.0),
    ] {
        let result = json(&format!("protection {arguments}"));
        let measured = list(&result, "/measured");
        let modes: Vec<_> =
            measured.iter().filter_map(|mode| mode["paper_mode"].as_str()).collect();
        assert_eq!(modes.join(" "), "none strict+ defer+ riommu- riommu strict defer");
        for mode in &measured[2..] {
            assert!(
                number(mode, "/cycles_per_unmap") >= 0.7 * 2150.0 / number(mode, "/burst"),
                "{mode}"
            );
        }
        assert!((number(&measured[5], "/burst") / burst - 1.0).abs() < 0.1, "{}", measured[5]);
        assert_eq!(measured[2]["burst"], 1.0);
    }
}

#[test]
fn the_model_has_the_papers_order_and_comes_close_to_its_table_2() {
    let result = json("protection emu,data=none --number-ios 100");
    let mut modelled = list(&result, "/modelled").clone();
    let share = |mode: &serde_json::Value| number(mode, "/relative_throughput");
    modelled.sort_by(|a, b| share(b).total_cmp(&share(a)));
    let table_2 = [
        ("none", 1.0),
        ("riommu", 0.77),
        ("riommu-", 0.52),
        ("defer+", 0.77 / 2.57),
        ("defer", 0.77 / 3.79),
        ("strict+", 0.77 / 4.28),
        ("strict", 0.77 / 7.56),
    ];
    assert_eq!(modelled.len(), table_2.len());
    for (mode, (name, measured)) in modelled.iter().zip(table_2) {
        assert!(mode["paper_mode"] == name && (share(mode) / measured - 1.0).abs() < 0.1, "{mode}");
    }
}

#[test]
fn prefetchers_need_invalidated_pages_and_a_long_history_and_the_ring_iommu_neither() {
    let result = json("protection emu-nic --packets 6000 --ring 128 --prefetchers");
    let predicted = |row, history| {
        number(&result, &format!("/prefetching/prefetchers/{row}/predicted/{history}"))
    };
    for baseline in [0, 2] {
        assert!(predicted(baseline, 4) < 0.05 && predicted(baseline + 1, 0) < 0.3, "{result}");
        assert!(predicted(baseline + 1, 4) > 0.5, "{result}");
    }
    assert!(number(&result, "/prefetching/riommu") > 0.9);
}
