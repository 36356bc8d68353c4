//! Runs vroomctl as a user would.

use std::{
    io::Write,
    path::PathBuf,
    process::{Child, Command, Output, Stdio},
};

use serde_json::Value;

pub const VROOMCTL: &str = env!("CARGO_BIN_EXE_vroomctl");

pub struct Run {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!stderr.contains("panicked"), "{stderr}");
        Self { status: output.status.code(), stdout, stderr }
    }
}

/// The path of the fio engine, which Cargo builds beside the test binaries.
pub fn fio_engine() -> std::path::PathBuf {
    std::env::current_exe().unwrap().with_file_name("libvroom_fio.so")
}

/// A command whose process is killed when the test ends. Also starts the test's deadline, so that
/// waiting for the process cannot hang for ever.
pub fn program(name: &str) -> Command {
    vroom_guest::Deadline::for_this_test();
    let mut command = Command::new(name);
    vroom::setup::tie_to_this_thread(&mut command, Vec::new());
    command
}

/// Builds a vroomctl command with piped output. `arguments` is split at spaces.
pub fn command(arguments: &str) -> Command {
    let mut command = program(VROOMCTL);
    command.args(arguments.split_whitespace()).env("VROOM_FIO_ENGINE", fio_engine());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn vroomctl(arguments: &str) -> Run {
    command(arguments).output().unwrap().into()
}

/// Runs vroomctl on a pseudo-terminal, with `typed` as keyboard input. All output ends up in
/// `stdout`.
pub fn on_terminal(arguments: &str, typed: &str) -> Run {
    let mut script = program("script");
    script.args(["-qec", &format!("stty cols 100 rows 40; {VROOMCTL} {arguments}"), "/dev/null"]);
    script.env("TERM", "xterm").env_remove("NO_COLOR");
    let mut child = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut keyboard = child.stdin.take().unwrap();
    keyboard.write_all(typed.as_bytes()).unwrap();
    child.wait_with_output().unwrap().into()
}

/// Runs vroomctl with `-o json`, checks that it succeeds, and returns the parsed output.
#[track_caller]
pub fn json(arguments: &str) -> Value {
    vroomctl(&format!("{arguments} -o json")).succeeds().json()
}

/// Starts a benchmark, and returns once its jobs are running.
pub fn start_bench(arguments: &str) -> Child {
    let mut child = command(&format!("bench {arguments} -o json")).spawn().unwrap();
    let tasks = format!("/proc/{}/task", child.id());
    vroom_guest::wait_until("the jobs run", || {
        assert_eq!(child.try_wait().unwrap(), None, "the benchmark has ended");
        let is_job = |task: std::fs::DirEntry| {
            std::fs::read_to_string(task.path().join("comm"))
                .is_ok_and(|name| name.starts_with("job"))
        };
        std::fs::read_dir(&tasks).unwrap().flatten().any(is_job)
    });
    child
}

/// The links in a process's `fd` directory. A process that has ended has none.
pub fn descriptors(pid: u32) -> impl Iterator<Item = PathBuf> {
    std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten().map(|fd| fd.path())
}

pub fn has_open(child: &Child, name: &str) -> bool {
    descriptors(child.id()).any(|fd| fd.read_link().is_ok_and(|file| file.ends_with(name)))
}

pub fn signal(child: Child, name: &str) -> Run {
    let sent = Command::new("bash").args(["-c", &format!("kill -{name} {}", child.id())]).status();
    assert!(sent.unwrap().success());
    child.wait_with_output().unwrap().into()
}

pub fn list<'a>(document: &'a Value, pointer: &str) -> &'a Vec<Value> {
    document
        .pointer(pointer)
        .and_then(Value::as_array)
        .unwrap_or_else(|| panic!("no {pointer} in {document}"))
}

pub fn warns(result: &Value, phrase: &str) -> bool {
    list(result, "/warnings").iter().any(|warning| warning.as_str().unwrap().contains(phrase))
}

pub fn number(document: &Value, pointer: &str) -> f64 {
    document
        .pointer(pointer)
        .and_then(Value::as_f64)
        .unwrap_or_else(|| panic!("no {pointer} in {document}"))
}

impl Run {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0, &[])
    }

    /// Checks the exit status, and that standard error has each of `phrases`.
    #[track_caller]
    pub fn exits(self, status: i32, phrases: &[&str]) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "no {phrase:?} in: {}", self.stderr);
        }
        self
    }

    #[track_caller]
    pub fn prints(self, phrases: &[&str]) -> Self {
        for phrase in phrases {
            assert!(self.stdout.contains(phrase), "no {phrase:?} in: {}", self.stdout);
        }
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let document: Value = serde_json::from_str(&self.stdout).unwrap();
        assert_eq!(document["schema"], 1);
        document
    }
}
