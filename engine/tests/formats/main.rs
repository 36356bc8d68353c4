//! Namespaces with metadata, zones or data placement. The tests run on the emulator, and on QEMU,
//! where they compare with the kernel and nvme-cli.

mod metadata;
mod placement;
mod qemu;
mod zones;

use std::time::Duration;

use vroom::{Buffer, Completion, Drive, Namespace, QueuePair, Request, Target};

/// One namespace, with a queue to write to it.
struct Subject {
    drive: Drive,
    namespace: Namespace,
    queue: QueuePair,
}

impl Subject {
    fn open(target: &Target) -> Self {
        vroom_guest::Deadline::for_this_test();
        Self::of(Drive::open(target).unwrap())
    }

    fn of(drive: Drive) -> Self {
        let namespace = drive.writable_namespace(&Vec::from_iter(drive.consent_token())).unwrap();
        Self { queue: drive.queue_pair(8).unwrap(), namespace, drive }
    }

    fn emulated(settings: &str) -> Self {
        let is_lossy = settings.contains("lose_completion");
        let timeout = is_lossy.then_some(Duration::from_millis(20));
        Self::open(&Target { timeout, ..format!("emu,size=16m,{settings}").parse().unwrap() })
    }

    fn buffer(&self, content: &[u8]) -> Buffer {
        let mut buffer = self.drive.allocate(content.len()).unwrap();
        buffer.copy_from_slice(content);
        buffer
    }

    fn run_on(&mut self, namespace: &Namespace, request: Request) -> Completion {
        self.queue.submit(namespace, request, 0).unwrap();
        self.queue.wait()
    }

    fn run(&mut self, request: Request) -> Completion {
        self.run_on(&self.namespace.clone(), request)
    }

    /// Does a plain read, as a program would that knows nothing about the namespace's format.
    fn read(&mut self, lba: u64, bytes: usize) -> vroom::Result<Vec<u8>> {
        let buffer = self.buffer(&vec![0xee; bytes]);
        self.queue.submit_read(&self.namespace, lba, buffer, 0)?;
        Ok(self.queue.wait().into_buffer()?.to_vec())
    }

    fn write(&mut self, lba: u64, data: &[u8]) -> vroom::Result<()> {
        let buffer = self.buffer(data);
        self.queue.submit_write(&self.namespace, lba, buffer, 0)?;
        self.queue.wait().into_buffer().map(drop)
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        if let Some(emulator) = self.drive.emulator().filter(|_| !std::thread::panicking()) {
            assert_eq!(emulator.violations(), [""; 0]);
        }
    }
}

fn noise(seed: u64, bytes: usize) -> Vec<u8> {
    let mut data = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut data);
    data
}
