//! Running a self-test.

use std::{thread, time::Duration};

use super::Admin;
use crate::{
    Error, Result,
    spec::{
        SelfTestResult,
        command::{ALL_NAMESPACES, Command},
    },
};

const ABORT: u32 = 0xf;
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A kind of self-test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SelfTest {
    /// Up to two minutes.
    Short = 1,
    /// As long as the drive needs.
    Extended = 2,
}

impl Admin {
    /// Runs a self-test to its end, telling `progress` how far it is, from 0 to 1. If that returns
    /// an error, the test is aborted.
    pub fn self_test(
        &self,
        kind: SelfTest,
        mut progress: impl FnMut(f64) -> Result<()>,
    ) -> Result<SelfTestResult> {
        if self.self_test_log()?.running().is_some() {
            return Err(Error::not_ready(
                "a self-test is running already",
                "follow it with `vroomctl log self-test`",
            ));
        }
        let namespace_id = self.named_namespace().unwrap_or(ALL_NAMESPACES);
        let send = |code| {
            self.with(|transport| {
                transport.run(&Command::new("Device Self-test", 0x14, code, 0).on(namespace_id))
            })
        };
        send(kind as u32)?;
        loop {
            thread::sleep(POLL_INTERVAL);
            let log = self.self_test_log()?;
            let Some(percent) = log.running() else {
                let newest = log.results().into_iter().next();
                return newest
                    .ok_or_else(|| Error::Protocol("its self-test left no result".into()));
            };
            if let Err(error) = progress(f64::from(percent) / 100.0) {
                return send(ABORT).and(Err(error));
            }
        }
    }
}
