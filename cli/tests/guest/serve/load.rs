//! A file system workload that tracks what every block must hold, and so detects a lost write.

use std::{
    fs::File,
    os::unix::fs::{FileExt, OpenOptionsExt},
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use rustix::fs::OFlags;

const BLOCKS: usize = 64;

#[repr(align(4096))]
pub struct Block(pub [u8; 16 << 10]);

impl Block {
    pub fn of(stamp: u64) -> Box<Self> {
        let mut block = Box::new(Self([0; 16 << 10]));
        block.0.chunks_mut(8).for_each(|word| word.copy_from_slice(&stamp.to_le_bytes()));
        block
    }
}

/// Opens a file or device with O_DIRECT.
pub fn open_direct(path: &str) -> File {
    let mut options = File::options();
    options.read(true).write(true).create(!path.starts_with("/dev/"));
    options.custom_flags(OFlags::DIRECT.bits() as i32).open(path).unwrap()
}

/// One file, and the stamp that was last written to each of its blocks.
pub struct Writer {
    path: String,
    stamps: [u64; BLOCKS],
}

impl Writer {
    /// Writes, reads back and syncs until `stop` is set. Any error is a panic.
    pub fn run(seed: u64, progress: &AtomicU64, stop: &AtomicBool) -> Self {
        let mut writer = Self { path: format!("/mnt/load{seed}"), stamps: [0; BLOCKS] };
        let file = open_direct(&writer.path);
        let mut random = fastrand::Rng::with_seed(seed);
        file.set_len((BLOCKS * size_of::<Block>()) as u64).unwrap();
        while !stop.load(Relaxed) {
            let index = random.usize(..BLOCKS);
            let stamp = random.u64(..);
            file.write_all_at(&Block::of(stamp).0, (index * size_of::<Block>()) as u64).unwrap();
            writer.stamps[index] = stamp;
            writer.check(&file, random.usize(..BLOCKS));
            if random.u8(..8) == 0 {
                file.sync_all().unwrap();
            }
            progress.fetch_add(1, Relaxed);
        }
        writer
    }

    fn check(&self, file: &File, index: usize) {
        let mut found = Block::of(1);
        file.read_exact_at(&mut found.0, (index * size_of::<Block>()) as u64).unwrap();
        assert!(found.0 == Block::of(self.stamps[index]).0, "block {index} of {}", self.path);
    }

    pub fn check_all(&self) {
        let file = open_direct(&self.path);
        (0..BLOCKS).for_each(|index| self.check(&file, index));
    }
}
