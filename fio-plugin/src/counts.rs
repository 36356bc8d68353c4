//! Reports a job's retries and resets, for which fio's own report has no place.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
};

use serde_json::{Value, json};

use crate::{
    Result,
    abi::{ThreadData, announce, log_note},
    port::Port,
};

/// Reports any retries and resets on standard error.
pub fn note(ports: &[Port]) {
    let retries: u64 = ports.iter().map(|port| port.retries).sum();
    if retries > 0 {
        log_note(&format!("retries: {retries}; their time is in this job's latencies"));
    }
    for port in ports {
        let health = port.drive.health();
        let serial = port.drive.inventory().controller.serial();
        if health.resets > 0 {
            announce(format!("resets: {} so far, of the drive {serial}", health.resets));
        }
        if let count @ 1.. = port.served.so_far().count {
            announce(format!("admin commands for other processes: {count}, on the drive {serial}"));
        }
        for event in &health.events {
            announce(format!("the drive {serial} reports {event}"));
        }
    }
}

/// The file that the `vroom_counts` option names. Scripts read the counts from it.
pub struct CountsFile {
    file: File,
    path: String,
    job: String,
}

impl CountsFile {
    pub fn open(td: ThreadData) -> Result<Option<Self>> {
        let Some(path) = td.engine_option(c"vroom_counts") else { return Ok(None) };
        let file = open_json_lines(&path).map_err(|error| {
            format!("vroom_counts: cannot append to {path:?}: {error}\n  fix: name another file")
        })?;
        Ok(Some(Self { file, path, job: td.text(c"name").unwrap_or_default() }))
    }

    pub fn append(mut self, ports: &[Port]) -> Result<()> {
        let line = |port: &Port| {
            let [job, device] = [self.job.clone(), port.name.to_string()].map(Value::from);
            let retries = port.retries;
            let resets = port.resets();
            let served = Some(port.served.so_far()).filter(|served| served.count > 0);
            let served = served.map(|served| format!(", \"served_commands\": {}", json!(served)));
            let served = served.unwrap_or_default();
            let strays = Some(port.drive.health().stray_completions).filter(|&count| count > 0);
            let strays = strays.map(|count| format!(", \"stray_completions\": {count}"));
            let strays = strays.unwrap_or_default();
            format!(
                "{{\"job\": {job}, \"device\": {device}, \"retries\": {retries}, \"resets\": {resets}{strays}{served}}}\n"
            )
        };
        // Append with a single write, so that the lines of jobs that end together do not mix.
        let lines: String = ports.iter().map(line).collect();
        let written = self.file.write_all(lines.as_bytes());
        Ok(written.map_err(|error| format!("cannot append to {:?}: {error}", self.path))?)
    }
}

/// Opens a file of JSON lines for appending. It refuses any other file, so that a mistyped name
/// cannot damage a disk, an image or a job file.
fn open_json_lines(path: &str) -> io::Result<File> {
    if fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut file = File::options().read(true).append(true).create(true).open(path)?;
    let mut start = Vec::new();
    (&mut file).take(2).read_to_end(&mut start)?;
    if !b"{\"".starts_with(&start) {
        return Err(io::Error::other("it holds something other than JSON lines"));
    }
    Ok(file)
}
