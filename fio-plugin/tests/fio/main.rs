//! Tests of the engine in unmodified fio: Debian's, and any others that `VROOM_TEST_FIO` lists.

mod ending;
mod formats;
mod guest;
mod jobs;
mod mistakes;
mod offload;
mod other_engines;
mod process;
mod queues;
mod replay;

use std::{
    env, fs,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tempfile::TempDir;

/// The time limit for one run of fio. It is far more than any run needs, even in the guest on a
/// busy machine.
const DEADLINE: Duration = Duration::from_secs(300);

fn library() -> PathBuf {
    env::current_exe().unwrap().with_file_name("libvroom_fio.so")
}

fn engine() -> String {
    format!("external:{}", library().display())
}

fn shipped(job_file: &str) -> String {
    format!("{}/jobs/{job_file}", env!("CARGO_MANIFEST_DIR"))
}

/// One fio binary, and an empty directory to run it in.
struct Fio {
    binary: String,
    directory: TempDir,
}

fn each_fio(test: impl Fn(&Fio)) {
    let further = env::var("VROOM_TEST_FIO").unwrap_or_default();
    for binary in
        ["/usr/bin/fio"].into_iter().chain(further.split(':').filter(|path| !path.is_empty()))
    {
        println!("with {binary}");
        test(&Fio { binary: binary.into(), directory: tempfile::tempdir().unwrap() });
    }
}

struct Run {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Run {
    fn of(command: &mut Command) -> Self {
        Self::wait_for(command.spawn().unwrap())
    }

    /// Waits for fio to exit, and kills it if it hangs.
    fn wait_for(child: Child) -> Self {
        let group = Pid::from_child(&child);
        let (done, wait) = mpsc::channel::<()>();
        thread::spawn(move || {
            if wait.recv_timeout(DEADLINE) == Err(RecvTimeoutError::Timeout) {
                kill_process_group(group, Signal::KILL).unwrap();
            }
        });
        let output = child.wait_with_output().unwrap();
        drop(done);
        let [stdout, stderr] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert!(!stderr.contains("panicked"), "{stderr}");
        Self { status: output.status.code(), stdout, stderr }
    }
}

impl Fio {
    fn command(&self) -> Command {
        let mut command = Command::new(&self.binary);
        command.current_dir(&self.directory).env("ENGINE", engine());
        // Give fio its own process group, because it can signal the whole group when a job fails to
        // start.
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn write(&self, name: &str, content: &str) {
        fs::write(self.directory.path().join(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.directory.path().join(name)).unwrap()
    }

    fn has(&self, name: &str) -> bool {
        self.directory.path().join(name).exists()
    }

    /// Writes a job file that uses our engine. Each space in `options` starts a new line, and `_ _`
    /// stands for a literal space.
    fn prepare(&self, options: &str) -> Command {
        let first = if options.contains('[') { "" } else { "[job] " };
        let lines =
            format!("{first}{options}").replace("_ _", "\0").replace(' ', "\n").replace('\0', " ");
        self.write(
            "job.fio",
            &format!("[global]\nioengine={}\nverify_state_save=0\n{lines}\n", engine()),
        );
        let mut command = self.command();
        command.args(["--output-format=json", "job.fio"]);
        command
    }

    fn run(&self, options: &str) -> Run {
        Run::of(&mut self.prepare(options))
    }

    fn run_shipped(&self, job_file: &str, device: &str, arguments: &[&str]) -> Vec<Value> {
        let mut command = self.command();
        command.env("DEVICE", device).arg("--output-format=json").args(arguments).arg(job_file);
        Run::of(&mut command).jobs()
    }
}

impl Run {
    /// Asserts that the run succeeded, and returns each job's results from fio's JSON output.
    #[track_caller]
    fn jobs(&self) -> Vec<Value> {
        assert_eq!(self.status, Some(0), "{}{}", self.stdout, self.stderr);
        let start = self.stdout.find("{\n").unwrap();
        let document: Value = serde_json::Deserializer::from_str(&self.stdout[start..])
            .into_iter()
            .next()
            .unwrap()
            .unwrap();
        let jobs = document.get("jobs").unwrap_or(&document["client_stats"]).as_array().unwrap();
        assert!(!jobs.is_empty() && jobs.iter().all(|job| job["error"] == 0), "{}", self.stdout);
        jobs.clone()
    }

    /// Asserts that the run succeeded and printed `phrase` on standard error. Returns each job's
    /// results.
    #[track_caller]
    fn notes(&self, phrase: &str) -> Vec<Value> {
        assert!(self.stderr.contains(phrase), "no {phrase:?} in: {}", self.stderr);
        self.jobs()
    }

    /// Asserts that fio exited with an error instead of being killed, and that its output contains
    /// each of `phrases`.
    #[track_caller]
    fn fails(&self, phrases: &[&str]) {
        let all = format!("{}{}", self.stderr, self.stdout);
        assert!(matches!(self.status, Some(1..100)), "status {:?}: {all:.2000}", self.status);
        phrases
            .iter()
            .for_each(|phrase| assert!(all.contains(phrase), "no {phrase:?} in: {all:.2000}"));
    }
}

fn ios(job: &Value, direction: &str) -> u64 {
    job[direction]["total_ios"].as_u64().unwrap()
}

/// Checks the results of the shipped verify.fio.
fn assert_verified(jobs: &[Value]) {
    let bytes = |direction: &str| jobs[1][direction]["io_bytes"].as_u64().unwrap();
    assert!(ios(&jobs[0], "trim") == 1024 && ios(&jobs[1], "sync") > 0);
    assert!(bytes("write") > 8 << 20 && bytes("read") > bytes("write"));
}
