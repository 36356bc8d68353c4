//! The record of everything that happens on a drive, other than ordinary successful completions.

mod event_log;

use std::{fmt, ops::Index, time::Instant};

use vroom_spec::{AsyncEvent, Lba, Status, command::Command};

pub use self::event_log::{EventCursor, EventLog, Events};

macro_rules! event_kinds {
    ($($(#[$doc:meta])* $kind:ident = $name:literal,)*) => {
        /// The kind of an event. `Display` prints the kind's [name](Self::name).
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum EventKind {
            $($(#[$doc])* $kind,)*
        }

        impl EventKind {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            /// A name for files and logs, such as `stray_completion`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }
        }
    };
}

event_kinds! {
    /// An I/O command has failed, and is not sent again.
    Error = "error",
    /// An admin command has failed, and is not sent again. A healthy drive causes some of these,
    /// when it is asked for an optional feature that it lacks.
    AdminError = "admin_error",
    /// A command is sent again. The status says why.
    Retry = "retry",
    /// A command has taken longer than its timeout.
    Timeout = "timeout",
    /// The drive has aborted a command, as we asked it to after a timeout.
    Abort = "abort",
    /// The controller is reset.
    Reset = "reset",
    /// A completion names no command in flight.
    StrayCompletion = "stray_completion",
    /// The drive has reported an asynchronous event.
    AsyncEvent = "async_event",
    /// The kernel has gained or lost a path to a namespace, or a path has changed its ANA state.
    PathChange = "path_change",
    /// The controller has paused its processing (CSTS.PP), so timeouts are suspended.
    Pause = "pause",
    /// After a reset, the drive has refused a setting that it had before. I/O goes on without it.
    SettingLost = "setting_lost",
    /// The driver has given up on the controller.
    ControllerFailure = "controller_failure",
    /// Closing the drive has failed.
    ShutdownFailure = "shutdown_failure",
}

const KINDS: usize = EventKind::ALL.len();

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// How many events of each kind there have been. Index it by an [`EventKind`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventCounts([u64; KINDS]);

impl EventCounts {
    /// Returns how many events of each kind have occurred since the snapshot `earlier` was taken.
    pub fn since(&self, earlier: &Self) -> Self {
        Self(std::array::from_fn(|kind| self.0[kind].saturating_sub(earlier.0[kind])))
    }
}

impl Index<EventKind> for EventCounts {
    type Output = u64;

    fn index(&self, kind: EventKind) -> &u64 {
        &self.0[kind as usize]
    }
}

/// The fields of a command that matter in a log or a report. `Display` describes the command in
/// words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CommandSummary {
    /// The specification's name for it, such as `Write Zeroes`.
    pub name: &'static str,
    /// Its opcode.
    pub opcode: u8,
    /// Whether it is an admin command.
    pub is_admin: bool,
    /// The namespace that it names, if it names exactly one.
    pub namespace_id: Option<u32>,
    /// Its first block, if it has one.
    pub lba: Option<Lba>,
    /// How many blocks it covers, if it has a count.
    pub blocks: Option<u64>,
}

impl CommandSummary {
    pub(crate) fn of(command: &Command, is_admin: bool) -> Self {
        Self {
            name: command.name,
            opcode: command.opcode,
            is_admin,
            namespace_id: Some(command.namespace_id).filter(|id| !matches!(*id, 0 | u32::MAX)),
            lba: None,
            blocks: None,
        }
    }
}

impl fmt::Display for CommandSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)?;
        if let Some(blocks) = self.blocks {
            write!(f, " of {blocks} {}", if blocks == 1 { "block" } else { "blocks" })?;
        }
        if let Some(lba) = self.lba {
            write!(f, " at block {lba}")?;
        }
        self.namespace_id.map_or(Ok(()), |id| write!(f, " in namespace {id}"))
    }
}

/// One thing that has happened on a drive. `Display` describes it in a line, without its time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// When the driver noticed it.
    pub at: Instant,
    /// What has happened.
    pub kind: EventKind,
    /// The command that the event concerns. If a request was split into several commands, this is
    /// one of those commands.
    pub command: Option<CommandSummary>,
    /// The status that the command or the stray completion had.
    pub status: Option<Status>,
    /// What the drive has reported, for [`EventKind::AsyncEvent`].
    pub async_event: Option<AsyncEvent>,
    /// The cause of a reset or a failure, or the setting that was lost.
    pub detail: Option<String>,
}

impl Event {
    /// Creates an event of this kind, with the current time.
    pub fn new(kind: EventKind) -> Self {
        Self {
            at: Instant::now(),
            kind,
            command: None,
            status: None,
            async_event: None,
            detail: None,
        }
    }

    /// Creates an event, with the current time, for an asynchronous event that the drive has
    /// reported.
    pub fn reported(event: AsyncEvent) -> Self {
        Self { async_event: Some(event), ..Self::new(EventKind::AsyncEvent) }
    }

    /// The same event, with a [detail](Self::detail).
    pub fn because(self, detail: impl ToString) -> Self {
        Self { detail: Some(detail.to_string()), ..self }
    }

    pub(crate) fn on(self, command: CommandSummary) -> Self {
        Self { command: Some(command), ..self }
    }

    pub(crate) fn with_status(self, status: impl Into<Option<Status>>) -> Self {
        Self { status: status.into(), ..self }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind)?;
        let parts: [Option<&dyn fmt::Display>; 4] = [
            self.command.as_ref().map(|command| command as _),
            self.detail.as_ref().map(|detail| detail as _),
            self.status.as_ref().map(|status| status as _),
            self.async_event.as_ref().map(|event| event as _),
        ];
        parts.into_iter().flatten().try_for_each(|part| write!(f, ": {part}"))
    }
}
