//! The driver is inlined into its caller. So these loops are a crate of their own, which is optimised
//! as a user's program would be, while `vroomctl` is not.

mod requests;

use vroom::{Namespace, QueuePair};

pub use requests::Kind;

/// Reaps completions, and submits a read for each.
#[inline(never)]
pub fn read_loop(queue: &mut QueuePair, namespace: &Namespace, reads: u64) -> vroom::Result<()> {
    let mut done = 0;
    while done < reads {
        queue.ring();
        while let Some(completion) = queue.poll() {
            let (Ok(()), Some(buffer)) = (completion.result, completion.buffer) else {
                std::process::abort();
            };
            queue.submit_read(namespace, done, buffer, completion.tag)?;
            done += 1;
        }
    }
    Ok(())
}
