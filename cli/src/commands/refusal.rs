//! What a drive's refusal most likely means, and what to try.

use vroom::{Error, Problem};

/// The kind of command that was refused. The same status needs different advice for each.
#[derive(Clone, Copy, PartialEq)]
pub enum Task {
    Format,
    Sanitize,
    Create,
    Delete,
    Attachment,
    Download,
    Commit,
}

/// The likely cause of a refusal, and its fix. `status` is the status code type and the status
/// code, as `0xTCC`.
#[rustfmt::skip]
fn advice(task: Task, status: u16) -> Option<(&'static str, &'static str)> {
    use Task::*;
    const LIST: &str = "see `vroomctl ns list`";
    Some(match (task, status) {
        (_, 0x001) => ("this controller lacks the command, although the drive lists it", "try the drive's primary controller, or newer firmware"),
        (Format | Sanitize, 0x00c) => ("the drive is frozen or locked by its security feature", "unlock it, or suspend and resume the machine to lift the firmware's freeze"),
        (_, 0x015 | 0x286) => ("the drive is locked, as by TCG Opal or a password", "unlock it, or revert it with the PSID on its label"),
        (_, 0x01c) => ("an earlier sanitize has failed", "run `vroomctl sanitize` again; `vroomctl log sanitize` shows its state"),
        (_, 0x01d) => ("a sanitize is still running", "follow it with `vroomctl log sanitize`, and try again then"),
        (_, 0x020) => ("a namespace is write-protected", "lift that with `vroomctl feature set DEVICE 0x84 0`; some kinds need a power cycle"),
        (_, 0x023) => ("the command was locked down", "have whoever manages the machine allow it, or power-cycle the drive"),
        (_, 0x083) => ("another host holds a reservation", "have that host release it"),
        (_, 0x084) => ("a format is still running", "wait for it to end"),

        (Format, 0x10a) => ("the drive does not offer that format, or not with that protection information or size", "choose a format from `vroomctl identify` with --lbaf, and try --pi 0"),
        (Format, 0x002) => ("the drive lacks that secure erase or setting, or formats only all namespaces at once", "try without --secure-erase, or with --all-namespaces"),
        (Format, 0x00b) => ("the namespace is not attached, or the drive formats only all namespaces at once", "see `vroomctl ns list`, or try --all-namespaces"),

        (Sanitize, 0x002) => ("the drive lacks that action or option, as many do --no-dealloc", "try without options, with an action that `vroomctl identify` lists"),
        (Sanitize, 0x10b | 0x110 | 0x111) => ("new firmware is waiting for a reset", "power-cycle the drive, and try again"),
        (Sanitize, 0x123) => ("its persistent memory region is enabled", "disable that first"),

        (Create, 0x115) => ("too little is unallocated, once the drive has rounded the size up", "ask for less than `vroomctl ns list` shows, or delete a namespace"),
        (Create, 0x116) => ("it has as many namespaces as it can", "delete one; `vroomctl ns list` shows them"),
        (Create, 0x11b) => ("the drive cannot make a namespace larger than its capacity", "leave --ncap out, or make it equal --nsze"),
        (Create, 0x10a) => ("the drive does not offer that format, or not with that protection information", "choose a format from `vroomctl identify`, and try without --dps"),
        (Create, 0x124) => ("there is no such ANA group", "leave --anagrp-id out"),
        (Create | Attachment, 0x129 | 0x12a) => ("the controller lacks that command set, or has not enabled it", "leave --csi out, or use another controller"),
        (Create, 0x002) => ("the size is zero or does not suit the drive, or it lacks sharing or that set or group", "try a whole number of GiB, with no other options"),

        (Delete | Attachment, 0x002 | 0x00b) => ("there is no such namespace", LIST),
        (Attachment, 0x118) => ("there is nothing to do", LIST),
        (Attachment, 0x119) => ("another controller has it, and it cannot be shared", "detach it there, or create it with --nmic 1"),
        (Attachment, 0x11a) => ("it is detached already, or attached to another controller", LIST),
        (Attachment, 0x11c) => ("the drive has no controller with such an ID", "leave --controllers out for this controller; `vroomctl identify` shows its ID"),
        (Attachment, 0x127) => ("the controller has as many namespaces as it can", "detach another first"),

        (Download, 0x114) => ("it still has part of an earlier download, or the pieces do not suit it", "run `vroomctl reset`, and download again without --xfer and --offset"),
        (Download, 0x002) => ("the image is too large for it, or the pieces do not suit it", "check that the image is for this model, and leave --xfer out"),
        (Download | Commit, 0x107) => ("the image is incomplete or for another model, a reset has discarded it, or the slot is empty", "check the image, and send it with `vroomctl firmware commit --fw FILE`"),
        (Commit, 0x106) => ("that slot does not exist, or is read-only", "choose another, or 0 to let the drive choose; `vroomctl identify` counts them"),
        (Commit, 0x112) => ("it cannot switch firmware quickly enough while it runs", "commit the slot with --action activate, and then run `vroomctl reset`"),
        (Commit, 0x113) => ("the drive forbids this revision, most often because it is older", "use a newer image"),
        (Commit, 0x114) => ("the pieces of the image overlap", "run `vroomctl reset`, and download it again"),
        (Commit, 0x11e) => ("the boot partition is locked", "unlock it, or commit to the other with --bpid"),
        (Commit, 0x002) => ("the drive lacks that action, as many do activate-now", "use --action replace-and-activate, and then run `vroomctl reset`"),
        _ => return None,
    })
}

impl Task {
    /// Adds the advice to a refusal by the drive, and keeps any other error as it is.
    pub fn explain(self, error: Error) -> anyhow::Error {
        let root = match &error {
            Error::PartlyFormatted { cause, .. } => cause,
            whole => whole,
        };
        let Error::Command { status, .. } = root else { return error.into() };
        let Some((likely, fix)) = advice(self, status.code()) else { return error.into() };
        anyhow::Error::msg(Problem::new(
            format!("{}\n  likely cause: {likely}", error.cause()),
            fix,
        ))
    }
}
