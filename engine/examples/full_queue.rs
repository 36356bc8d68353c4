//! Reads up to 1 GiB from the start of a drive, and keeps its queue full meanwhile. Usage:
//! `full_queue [DEVICE]`.

use std::time::Instant;

use vroom::Drive;

const DEPTH: usize = 32;
const READ_BYTES: usize = 128 << 10;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = std::env::args().nth(1).unwrap_or("emu".into());
    let drive = Drive::open(&device.parse()?)?;
    let namespace = drive.namespace()?;
    let mut queue = drive.queue_pair(DEPTH)?;

    let reads = namespace.bytes().min(1 << 30) / READ_BYTES as u64;
    let blocks_per_read = namespace.blocks_in(READ_BYTES as u64)?;
    let mut lbas = (0..reads).map(|read| read * blocks_per_read);
    let started = Instant::now();

    for (buffer, lba) in drive.allocate_many(DEPTH, READ_BYTES)?.into_iter().zip(&mut lbas) {
        queue.submit_read(&namespace, lba, buffer, lba)?;
    }
    while queue.in_flight() > 0 {
        // One doorbell write tells the drive about all reads that were submitted since the last
        // doorbell write.
        queue.ring();
        while let Some(done) = queue.poll() {
            // The buffer now holds the data from LBA `done.tag`. Reuse it at once for the next
            // read.
            let buffer = done.into_buffer()?;
            if let Some(lba) = lbas.next() {
                queue.submit_read(&namespace, lba, buffer, lba)?;
            }
        }
    }
    println!("{reads} reads of {READ_BYTES} bytes took {:.1?}", started.elapsed());
    Ok(())
}
