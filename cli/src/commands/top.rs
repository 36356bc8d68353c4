use std::{
    thread,
    time::{Duration, Instant},
};

use vroom::{DeviceName, Error};
use vroom_results::{Count, Time, json_line};

use crate::{
    interrupt,
    output::{self, Format},
    top::{self, Monitor, Screen},
};

const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// How soon a key, a signal or a new size of the terminal is noticed.
const REACTION_TIME: Duration = Duration::from_millis(50);

/// Watch the load and the health of drives, whoever holds them
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sudo vroomctl top 0000:01:00.0 --interval 2s")]
pub struct Args {
    /// The drives to show [default: all, and each emulator that is running]
    #[arg(value_name = "DEVICE")]
    devices: Vec<DeviceName>,
    /// The time between two readings
    #[arg(long, value_name = "TIME", default_value = "1s")]
    interval: Time,
    /// Stop after this many readings [default: go on until q or Ctrl-C]
    #[arg(long, value_name = "N")]
    count: Option<Count>,
}

impl Args {
    pub fn run(self, format: Format) -> anyhow::Result<()> {
        let Time(interval) = self.interval;
        let count = self.count.map(usize::from);
        if interval < MIN_INTERVAL {
            return Err(Error::invalid("that interval is too short", "use 100ms or more").into());
        }
        if count == Some(0) {
            return Err(Error::invalid("a count of 0 shows nothing", "use 1 or more").into());
        }
        let mut monitor = Monitor::new(self.devices)?;
        let mut screen = if format == Format::Text { Screen::enter()? } else { None };
        let outcome = watch(&mut monitor, &mut screen, format, interval, count);
        // With --count, the last screen stays in the terminal after the command has ended.
        let kept = screen.filter(|_| count.is_some()).map(Screen::into_text);
        kept.map_or(Ok(()), |text| output::raw(text.as_bytes()))?;
        match outcome {
            Err(_) if count.is_none() && interrupt::is_requested() => Ok(()),
            outcome => outcome,
        }
    }
}

fn watch(
    monitor: &mut Monitor,
    screen: &mut Option<Screen>,
    format: Format,
    interval: Duration,
    count: Option<usize>,
) -> anyhow::Result<()> {
    let first = monitor.read();
    screen.iter_mut().try_for_each(|screen| screen.show(first.clone()))?;
    if monitor.has_counting_holder() {
        if !wait_until(Instant::now() + top::WARM_UP, screen)? {
            return Ok(());
        }
        monitor.read();
    }
    let mut due = Instant::now();
    for _ in 0..count.unwrap_or(usize::MAX) {
        // After a stall, skip the readings that were missed instead of catching up.
        due = (due + interval).max(Instant::now() + interval / 2);
        if !wait_until(due, screen)? {
            break;
        }
        let reading = monitor.read();
        match (&mut *screen, format) {
            (Some(screen), _) => screen.show(reading)?,
            (None, Format::Text) => format.print_line(&top::line(&reading))?,
            (None, Format::Json) => format.print_line(&json_line(&reading)?)?,
        }
    }
    Ok(())
}

/// Returns false if the user has quit.
fn wait_until(due: Instant, screen: &mut Option<Screen>) -> anyhow::Result<bool> {
    loop {
        interrupt::check()?;
        let Some(left) = due.checked_duration_since(Instant::now()) else { return Ok(true) };
        thread::sleep(left.min(REACTION_TIME));
        if !screen.as_mut().map_or(Ok(true), Screen::handle_input)? {
            return Ok(false);
        }
    }
}
