use std::time::Duration;

use vroom::{DeviceName, Drive, Namespace};

/// What one of a job's files stands for.
pub struct Device {
    pub name: DeviceName,
    pub drive: Drive,
    pub namespace: Namespace,
    pub timeout: Option<Duration>,
}
