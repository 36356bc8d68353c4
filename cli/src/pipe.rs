//! Writing to a pipe whose reader may stall. Another thread does the writing, so that a signal
//! still ends the wait.

use std::{
    fs::File,
    io::{self, Write},
    sync::mpsc::{self, Receiver, Sender},
    thread,
};

use vroom::Result;

use crate::interrupt;

/// The number of buffers. One is filled while the other is written.
const CHUNKS: usize = 2;
/// The largest pipe buffer that Linux allows an ordinary user.
const PIPE_BYTES: usize = 1 << 20;

pub struct PipeWriter {
    to_write: Sender<Vec<u8>>,
    written: Receiver<io::Result<Vec<u8>>>,
}

impl PipeWriter {
    pub fn new(mut pipe: File) -> io::Result<Self> {
        // Enlarge the pipe's buffer, or the two ends would mostly wait for each other. This fails
        // for a socket, which is harmless.
        let _ = rustix::pipe::fcntl_setpipe_size(&pipe, PIPE_BYTES);
        let (to_write, chunks) = mpsc::channel::<Vec<u8>>();
        let (give_back, written) = mpsc::channel();
        for _ in 0..CHUNKS {
            give_back.send(Ok(Vec::new())).expect("the receiver is alive");
        }
        let write = move |chunk: Vec<u8>| give_back.send(pipe.write_all(&chunk).map(|()| chunk));
        thread::Builder::new().spawn(move || chunks.into_iter().try_for_each(write))?;
        Ok(Self { to_write, written })
    }

    /// Queues `data` for writing. The outer error means that a signal arrived, and the inner one
    /// that an earlier write has failed.
    pub fn write(&mut self, data: &[u8]) -> Result<io::Result<()>> {
        Ok(self.idle_chunk()?.map(|mut chunk| {
            data.clone_into(&mut chunk);
            self.to_write.send(chunk).expect("the thread lives as long as we do");
        }))
    }

    /// Waits until all queued data has been written to the pipe.
    pub fn finish(self) -> Result<io::Result<()>> {
        for _ in 0..CHUNKS {
            if let Err(error) = self.idle_chunk()? {
                return Ok(Err(error));
            }
        }
        Ok(Ok(()))
    }

    fn idle_chunk(&self) -> Result<io::Result<Vec<u8>>> {
        interrupt::receive(&self.written)
    }
}
