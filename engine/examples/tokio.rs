//! Reads 64 blocks at once under tokio. Usage: `tokio [DEVICE]`.

use std::{env, error::Error, io};

use tokio::{io::unix::AsyncFd, task::JoinSet};
use vroom::{AsyncQueue, Drive};

/// Completes the queue's futures whenever the drive raises an interrupt.
async fn drive_queue(queue: AsyncQueue) -> io::Result<()> {
    #[allow(unsafe_code)]
    // SAFETY: the queue keeps its descriptor open for as long as it lives.
    let descriptor = unsafe { AsyncFd::register(queue) }?;
    loop {
        descriptor.readable().await?.clear_ready();
        descriptor.get_ref().process();
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let device = env::args().nth(1).unwrap_or("emu,latency=1ms".into());
    let drive = Drive::open(&device.parse()?)?;
    let namespace = drive.namespace()?;
    let queue = drive.async_queue(16)?;
    tokio::spawn(drive_queue(queue.clone()));

    let mut reads = JoinSet::new();
    for (lba, buffer) in (0..).zip(drive.allocate_many(64, namespace.block_bytes())?) {
        let queue = queue.clone();
        reads.spawn(async move { queue.read(&namespace, lba, buffer).await });
    }
    let mut bytes = 0;
    while let Some(buffer) = reads.join_next().await {
        bytes += buffer??.len();
    }
    println!("read {bytes} bytes");
    Ok(())
}
