//! Takes the terminal over, and gives it back as it was.

use std::{
    collections::VecDeque,
    env,
    io::{self, IsTerminal},
};

use anyhow::Result;
use rustix::{
    process::{Signal, getpid, kill_process},
    termios::{
        LocalModes, OptionalActions, SpecialCodeIndex as Code, Termios, tcgetattr, tcgetwinsize,
        tcsetattr,
    },
};

use super::{layout, reading::Reading};
use crate::output;

/// The escape codes that switch to the alternate screen, hide the cursor and turn line wrapping
/// off.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";
const CTRL_Z: u8 = 0x1a;
const CTRL_BACKSLASH: u8 = 0x1c;
/// How many readings are kept. It is more than the widest graph can show.
const MAX_HISTORY: usize = 600;

pub struct Screen {
    /// The terminal's original input settings, if standard input is a terminal.
    keyboard: Option<Termios>,
    history: VecDeque<Reading>,
    drawn_size: (usize, usize),
}

/// The terminal's columns and rows. A serial console may not report them, and then gets 80 by 24.
fn size() -> (usize, usize) {
    let known = tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
    known.map_or((80, 24), |size| (size.ws_col.into(), size.ws_row.into()))
}

impl Screen {
    /// Takes the terminal over. Returns `None` if standard output is not a terminal that supports
    /// that.
    pub fn enter() -> Result<Option<Self>> {
        if !io::stdout().is_terminal() || env::var("TERM").is_ok_and(|name| name == "dumb") {
            return Ok(None);
        }
        let keyboard = tcgetattr(io::stdin()).ok();
        let screen = Self { keyboard, history: VecDeque::new(), drawn_size: (0, 0) };
        screen.take_over().map(|()| Some(screen))
    }

    fn take_over(&self) -> Result<()> {
        if let Some(mut keys) = self.keyboard.clone() {
            keys.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
            // Make reads non-blocking. Also disable Ctrl-Z and Ctrl-Backslash, so that they arrive
            // as bytes and we can restore the terminal first.
            for code in [Code::VMIN, Code::VTIME, Code::VSUSP, Code::VQUIT] {
                keys.special_codes[code] = 0;
            }
            tcsetattr(io::stdin(), OptionalActions::Now, &keys)?;
        }
        output::raw(ENTER.as_bytes())
    }

    /// Restores the terminal. Errors are ignored, because a terminal that is gone needs no
    /// restoring.
    fn give_back(&self) {
        let _ = self
            .keyboard
            .as_ref()
            .map(|settings| tcsetattr(io::stdin(), OptionalActions::Now, settings));
        let _ = output::raw(LEAVE.as_bytes());
    }

    pub fn show(&mut self, reading: Reading) -> Result<()> {
        if self.history.len() == MAX_HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(reading);
        self.draw()
    }

    fn draw(&mut self) -> Result<()> {
        self.drawn_size = size();
        let lines = layout::screen(&self.history, self.drawn_size.0, self.drawn_size.1);
        let lines: Vec<_> = lines.iter().map(|line| output::inert(line)).collect();
        // Erase each line before writing it. Erasing afterwards would remove the last character of
        // a line that fills the width.
        let below = if lines.len() < self.drawn_size.1 { "\r\n\x1b[J" } else { "" };
        output::raw(format!("\x1b[H\x1b[K{}{below}", lines.join("\r\n\x1b[K")).as_bytes())
    }

    /// Handles key presses and changes of the terminal's size. Returns false if the user has quit.
    pub fn handle_input(&mut self) -> Result<bool> {
        let mut keys = [0; 64];
        let typed =
            self.keyboard.as_ref().and_then(|_| rustix::io::read(io::stdin(), &mut keys).ok());
        let keys = &keys[..typed.unwrap_or(0)];
        if keys.contains(&CTRL_Z) {
            self.give_back();
            kill_process(getpid(), Signal::TSTP)?;
            self.take_over()?;
        }
        if keys.contains(&CTRL_Z) || size() != self.drawn_size {
            self.draw()?;
        }
        Ok(!keys.iter().any(|key| matches!(*key, b'q' | b'Q' | CTRL_BACKSLASH)))
    }

    /// Restores the terminal, and returns the last screen's content as text.
    pub fn into_text(self) -> String {
        let lines = layout::screen(&self.history, size().0, usize::MAX);
        lines.iter().skip(2).map(|line| output::inert(line) + "\n").collect()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.give_back();
    }
}
