//! Running a self-test.

use std::{thread, time::Duration};

use super::{Admin, require};
use crate::{
    Error, Result,
    spec::{
        SelfTestResult, admin_opcode,
        command::{ALL_NAMESPACES, Command},
    },
};

const ABORT: u32 = 0xf;
const LOG_ENTRIES: usize = 20;
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A kind of self-test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SelfTest {
    /// The short self-test, which takes up to two minutes.
    Short = 1,
    /// The extended self-test, which takes as long as the drive needs.
    Extended = 2,
    /// The vendor's own.
    Vendor = 0xe,
}

impl Admin {
    /// Runs a self-test to its end, and calls `progress` with the fraction done, from 0 to 1. An
    /// error from `progress` aborts the test.
    pub fn self_test(
        &self,
        kind: SelfTest,
        progress: impl FnMut(f64) -> Result<()>,
    ) -> Result<SelfTestResult> {
        self.start_self_test(kind, self.named_namespace().unwrap_or(ALL_NAMESPACES))?;
        self.await_self_test(progress)
    }

    /// Starts a self-test. `namespace_id` selects one namespace, all namespaces, or (with 0) only
    /// the controller. Closing a bound drive aborts a short test.
    pub fn start_self_test(&self, kind: SelfTest, namespace_id: u32) -> Result<()> {
        let log = self.self_test_log()?;
        if log.running().is_some() {
            return Err(Error::not_ready(
                "a self-test is running already",
                "follow it with `vroomctl log self-test`",
            ));
        }
        self.send_self_test(kind as u32, namespace_id)?;
        *self.earlier_self_tests.lock().unwrap() = log.results();
        Ok(())
    }

    /// Aborts the self-test that is running, if one is.
    pub fn abort_self_test(&self) -> Result<()> {
        require(self.inventory().controller.can_self_test(), "self-tests")?;
        self.send_self_test(ABORT, ALL_NAMESPACES)
    }

    fn send_self_test(&self, code: u32, namespace_id: u32) -> Result<()> {
        let command = Command::new("Device Self-test", admin_opcode::DEVICE_SELF_TEST, code, 0)
            .on(namespace_id);
        self.with(|transport| transport.run(&command)).map(drop)
    }

    /// Waits for the running self-test, as [`self_test`](Self::self_test) does.
    pub fn await_self_test(
        &self,
        mut progress: impl FnMut(f64) -> Result<()>,
    ) -> Result<SelfTestResult> {
        loop {
            thread::sleep(POLL_INTERVAL);
            let log = self.self_test_log()?;
            let Some(percent) = log.running() else {
                let results = log.results();
                let is_new = may_have_new_entry(&self.earlier_self_tests.lock().unwrap(), &results);
                let newest = results.into_iter().next().filter(|_| is_new);
                return newest
                    .ok_or_else(|| Error::Protocol("its self-test left no result".into()));
            };
            if let Err(error) = progress(f64::from(percent) / 100.0) {
                return self.abort_self_test().and(Err(error));
            }
        }
    }
}

/// Whether the self-test log may have gained an entry between `before` and `now`. This check keeps
/// an earlier test's result from being mistaken for the new test's. If the log is unchanged, the
/// result is true only if the log is full of identical entries: one more identical entry would then
/// push out the oldest and leave the log the same.
fn may_have_new_entry<T: PartialEq>(before: &[T], now: &[T]) -> bool {
    now != before || now.len() == LOG_ENTRIES && now.iter().all(|entry| *entry == now[0])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unchanged_log_has_no_new_entry_even_when_it_is_full() {
        let full: Vec<_> = (0..LOG_ENTRIES).collect();
        assert!(!may_have_new_entry(&full, &full));
    }

    #[test]
    fn a_log_that_is_full_of_equal_entries_may_have_one_more() {
        assert!(may_have_new_entry(&[7; LOG_ENTRIES], &[7; LOG_ENTRIES]));
    }
}
