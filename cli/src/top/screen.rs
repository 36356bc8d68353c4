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

/// The alternate screen, with no cursor and no wrapping.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";
const CTRL_Z: u8 = 0x1a;
const CTRL_BACKSLASH: u8 = 0x1c;
/// More than the widest graph has room for.
const MAX_HISTORY: usize = 600;

pub struct Screen {
    /// The keyboard's settings as they were, if there is a keyboard.
    keyboard: Option<Termios>,
    history: VecDeque<Reading>,
    drawn_size: (usize, usize),
}

/// Columns and rows. A serial console may not know them.
fn size() -> (usize, usize) {
    let known = tcgetwinsize(io::stdout()).ok().filter(|it| it.ws_col > 0 && it.ws_row > 0);
    known.map_or((80, 24), |it| (it.ws_col.into(), it.ws_row.into()))
}

impl Screen {
    /// None unless standard output is a terminal that can do this.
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
            // A read never waits. The keys that would stop or kill us at once arrive as bytes.
            for code in [Code::VMIN, Code::VTIME, Code::VSUSP, Code::VQUIT] {
                keys.special_codes[code] = 0;
            }
            tcsetattr(io::stdin(), OptionalActions::Now, &keys)?;
        }
        output::raw(ENTER.as_bytes())
    }

    /// A terminal that has gone needs nothing put back.
    fn give_back(&self) {
        let _ = self.keyboard.as_ref().map(|it| tcsetattr(io::stdin(), OptionalActions::Now, it));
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
        // Each line is erased first: erasing after a full one would take its last character.
        let below = if lines.len() < self.drawn_size.1 { "\r\n\x1b[J" } else { "" };
        output::raw(format!("\x1b[H\x1b[K{}{below}", lines.join("\r\n\x1b[K")).as_bytes())
    }

    /// Acts on keys and on a new size. Returns false if the user has quit.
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

    /// Gives the terminal back, and returns what was last on it.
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
