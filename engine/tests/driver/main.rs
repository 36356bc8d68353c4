//! One suite of driver tests, run against the emulator and against QEMU's controller.

mod emulator;
mod qemu;
mod suite;

use vroom::{Drive, Namespace};

const SMALL_BLOCKS: u32 = 2;
const LARGE_BLOCKS: u32 = 7;
const WITH_METADATA: u32 = 9;
const ZONED: u32 = 12;
const NAMESPACE_BYTES: u64 = 32 << 20;
const QUEUE_PAIRS: usize = 5;

/// The two controllers that every environment provides.
struct Rig {
    /// MDTS 3, five queue pairs, and the four namespaces above.
    narrow: Drive,
    /// No transfer limit, so that PRP lists chain, and one namespace of 512-byte blocks.
    wide: Drive,
}

impl Rig {
    /// Recovery would hide a mistake that loses or repeats a completion.
    fn assert_needed_no_recovery(&self) {
        for health in [self.narrow.health(), self.wide.health()] {
            assert_eq!((health.resets, health.timeouts, health.stray_completions), (0, 0, 0));
        }
    }

    /// Every namespace that takes I/O.
    fn namespaces(&self) -> [(&Drive, Namespace); 3] {
        [(&self.narrow, SMALL_BLOCKS), (&self.narrow, LARGE_BLOCKS), (&self.wide, 1)].map(
            |(drive, id)| {
                let serial = drive.inventory().controller.serial();
                (drive, drive.with_namespace(id).writable_namespace(&[serial]).unwrap())
            },
        )
    }
}

/// Calls `$each!` with the name of every test in the suite.
macro_rules! whole_suite {
    ($each:ident) => {
        $each!(
            namespaces_are_listed_and_odd_ones_refused,
            transfers_of_one_block_to_8_mib_arrive_whole,
            rings_wrap_around,
            a_full_queue_rejects_and_loses_nothing,
            four_threads_share_a_drive,
            split_requests_complete_once,
            queue_pairs_are_limited_and_reusable,
            zeroes_and_trims_touch_only_their_range,
            bad_requests_are_rejected_and_write_nothing,
            dropping_a_queue_finishes_its_writes,
            one_buffer_serves_two_drives,
            memory_comes_and_goes_while_io_runs
        );
    };
}
use whole_suite;
