//! The command-line flags for a target's options. They are generated from the table of
//! `TargetOption` values, so this file names no individual flag.

use std::marker::PhantomData;

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use vroom::profile::{OptionScope, ProfileTarget, TargetOption};

/// The flags that say how to reach a drive.
pub type AccessArgs = OptionFlags<Access>;
/// The flags that say how I/O queues work.
pub type QueueArgs = OptionFlags<Queues>;
/// The flags that say when buffers are mapped.
pub type MappingArgs = OptionFlags<Mapping>;

/// Represents an [`OptionScope`] value as a type, because clap gets a group of flags from a type
/// and not from a value.
pub trait Scope {
    const SCOPE: OptionScope;
}

#[derive(Clone, Default)]
pub struct Access;

impl Scope for Access {
    const SCOPE: OptionScope = OptionScope::Access;
}

#[derive(Clone, Default)]
pub struct Queues;

impl Scope for Queues {
    const SCOPE: OptionScope = OptionScope::Queues;
}

#[derive(Clone, Default)]
pub struct Mapping;

impl Scope for Mapping {
    const SCOPE: OptionScope = OptionScope::Mapping;
}

/// The flags that the user gave, each with its value, among those in the option group `S`.
#[derive(Clone, Default)]
pub struct OptionFlags<S> {
    given: Vec<(&'static TargetOption, String)>,
    scope: PhantomData<S>,
}

impl<S> OptionFlags<S> {
    /// Returns `target`, with its options overridden by the flags that the user gave.
    pub fn overriding(&self, mut target: ProfileTarget) -> ProfileTarget {
        for (option, text) in &self.given {
            option.set(&mut target, text).expect("the flag's parser has accepted this text");
        }
        target
    }
}

impl<S: Scope> Args for OptionFlags<S> {
    fn augment_args(command: Command) -> Command {
        command.args(TargetOption::in_scope(S::SCOPE).map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<S: Scope> FromArgMatches for OptionFlags<S> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = TargetOption::in_scope(S::SCOPE)
            .filter_map(|option| Some((option, matches.get_one::<String>(option.flag)?.clone())))
            .collect();
        Ok(Self { given, scope: PhantomData })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.given.extend(Self::from_arg_matches(matches)?.given);
        Ok(())
    }
}

fn flag(option: &'static TargetOption) -> Arg {
    let check =
        |text: &str| option.set(&mut ProfileTarget::default(), text).map(|()| text.to_owned());
    Arg::new(option.flag)
        .long(option.flag)
        .value_name(option.value_name)
        .value_parser(check)
        .help(format!("{} [default: {}]", option.help_with_words(), option.default))
}
