//! The options that say how to drive a controller.

use std::{fmt, str::FromStr, time::Duration};

use vroom_dma::protection::Protection;
use vroom_error::{Error, Result};

pub(crate) use self::values::*;

/// How to drive a controller. An option that is given is either honoured or refused with an error.
/// The driver never substitutes another value.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// How long a buffer stays mapped, and so within the drive's reach.
    pub protection: Protection,
    /// How long an I/O command may take. Unless given, 30 s.
    pub timeout: Option<Duration>,
    /// How long an admin command may take. Unless given, 60 s.
    pub admin_timeout: Option<Duration>,
    /// The kind of data pointer. By default, an SGL if the drive supports it and it saves work, and
    /// otherwise PRPs.
    pub data_pointer: Option<DataPointer>,
    /// Whether submission queues are in host memory or in the controller memory buffer.
    pub sq_memory: SqMemory,
    /// Whether to use shadow doorbells. By default they are used if the controller offers them.
    pub shadow_doorbells: Option<ShadowDoorbells>,
}

impl Options {
    /// Fails if an option is set that the kernel backend cannot honour, because the kernel's driver
    /// makes that choice by itself.
    pub(crate) fn ensure_kernel_can_honour(&self) -> Result<()> {
        // Every field is named, so that a new option cannot be ignored by accident.
        let Self {
            protection: _,
            timeout: _,
            admin_timeout: _,
            data_pointer,
            sq_memory,
            shadow_doorbells,
        } = self;
        let choices = [
            (data_pointer.is_some(), "the data pointer"),
            (*sq_memory != SqMemory::Host, "the memory of submission queues"),
            (shadow_doorbells.is_some(), "whether to use shadow doorbells"),
        ];
        if let Some((_, what)) = choices.iter().find(|(is_made, _)| *is_made) {
            let cause = format!("on the kernel backend, the kernel chooses {what}");
            return Err(Error::invalid(cause, "leave that setting out, or bind the drive"));
        }
        Ok(())
    }
}

/// Declares an enum whose variants are each parsed from, and displayed as, one keyword.
macro_rules! words {
    ($(#[$meta:meta])* $name:ident, $what:literal { $($(#[$each:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($(#[$each])* $variant,)*
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$variant => $word,)* })
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                match text.trim().to_ascii_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)*
                    _ => {
                        let words = [$($word),*].join(" or ");
                        Err(Error::malformed(format!("{text:?} is not {}; use {words}", $what)))
                    }
                }
            }
        }
    };
}

/// The enums that options take. The `vroom` crate exports all of them.
pub mod values {
    use super::*;

    words! {
        /// How a queue waits for completions.
        #[derive(Default)]
        CompletionMode, "a completion mode" {
            /// The queue polls, and never sleeps.
            #[default]
            Poll = "poll",
            /// The queue sleeps until the drive raises an interrupt.
            Interrupt = "interrupt",
            /// The queue polls while completions keep coming, and sleeps when they don't.
            Hybrid = "hybrid",
        }
    }

    words! {
        /// How a command describes its memory to the drive.
        DataPointer, "a kind of data pointer" {
            /// Physical region pages: one entry for each 4 KiB.
            Prp = "prp",
            /// A scatter gather list: one descriptor for each contiguous piece.
            Sgl = "sgl",
        }
    }

    words! {
        /// Where a submission queue is.
        #[derive(Default)]
        SqMemory, "a place for submission queues" {
            /// In the host's memory, from which the drive fetches each command.
            #[default]
            Host = "host",
            /// In the controller memory buffer, to which the host writes each command.
            Cmb = "cmb",
        }
    }

    words! {
        /// Whether doorbell values go to memory, and to the register only when the controller asks.
        ShadowDoorbells, "a setting for shadow doorbells" {
            /// Doorbell values go to memory. In a virtual machine, this avoids most exits to the
            /// hypervisor.
            On = "on",
            /// Every doorbell is a register write.
            Off = "off",
        }
    }

    words! {
        /// Whether the host or the controller generates the protection information of a write, and
        /// checks the protection information of a read.
        PiMode, "a mode for protection information" {
            /// The host's CPU generates and checks the protection information, so the path between
            /// memory and the drive is protected too.
            Host = "host",
            /// The drive generates and checks the protection information, at no cost to the CPU.
            Controller = "controller",
        }
    }
}
