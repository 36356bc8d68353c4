//! Runs nvme-cli's command lines, by rewriting them as our own.

mod pointers;
mod rewrite;
mod spellings;

use std::ffi::OsString;

use clap::{Arg, ArgAction, Command};
use vroom::{Error, Result};

use self::spellings::{Flag, SPELLINGS, Spelling};

pub use self::pointers::namesake;

/// Marks a command line that came in nvme-cli's spelling.
#[derive(clap::Args, Clone, Copy)]
pub struct Dialect {
    /// Use nvme-cli's defaults and shape of JSON
    #[arg(long, hide = true)]
    pub as_nvme_cli: bool,
}

impl Spelling {
    fn is_our_name(&self) -> bool {
        self.name == self.ours
    }

    fn path(&self) -> impl Iterator<Item = &'static str> {
        self.ours.split(' ').take_while(|word| !word.starts_with('-'))
    }

    fn target<'a>(&self, root: &'a Command) -> &'a Command {
        let step = |parent: &'a Command, name| parent.find_subcommand(name);
        self.path().try_fold(root, step).expect("each spelling is of one of our commands")
    }

    /// A copy of our command under nvme-cli's names. It is used only for the help, the man pages
    /// and shell completions.
    fn describe(&self, root: &Command) -> Command {
        let about = self.target(root).get_about().map(ToString::to_string).unwrap_or_default();
        let ours = self.ours.trim_end_matches(" --as-nvme-cli");
        let command = (self.target(root).clone().name(self.name))
            .about(format!("{about} (nvme-cli's spelling of `{ours}`)"))
            .after_help(format!("Example:\n  vroomctl {} /dev/nvme0 {}", self.name, self.example));
        self.flags.iter().fold(command, |command, flag| {
            // Leave out the letter -o, which the help already lists for the output format.
            let letter = flag.letters.chars().find(|&letter| letter != 'o');
            match flag
                .ours
                .and_then(|long| find_flag(&command, long))
                .map(|arg| arg.get_id().clone())
            {
                Some(id) => command.mut_arg(id, |arg| arg.long(flag.long).short(letter)),
                None => command.arg(no_op(flag).short(letter)),
            }
        })
    }
}

fn no_op(flag: &Flag) -> Arg {
    Arg::new(flag.long).long(flag.long).action(ArgAction::SetTrue).help("Changes nothing here")
}

fn find_flag<'a>(command: &'a Command, long: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|arg| arg.get_long() == Some(long))
}

/// The names of nvme-cli's commands that differ from ours.
pub fn names() -> impl Iterator<Item = &'static str> {
    SPELLINGS.iter().filter(|spelling| !spelling.is_our_name()).map(|spelling| spelling.name)
}

/// Adds a description of each spelling to our commands.
pub fn with_spellings(root: Command) -> Command {
    let foreign = SPELLINGS.iter().filter(|spelling| !spelling.is_our_name());
    let described: Vec<_> = foreign.map(|spelling| spelling.describe(&root)).collect();
    root.subcommands(described)
}

/// The index of the command's name among the arguments, after the program's name and any global
/// flags.
pub fn command_position(arguments: &[OsString]) -> usize {
    let mut position = 1;
    while let Some(flag) =
        arguments.get(position).filter(|argument| argument.as_encoded_bytes().starts_with(b"-"))
    {
        position += if flag == "-o" || flag == "--output-format" { 2 } else { 1 };
    }
    position
}

/// Rewrites a command line of nvme-cli as ours. Any other command line is returned unchanged.
pub fn translate(root: &Command, mut arguments: Vec<OsString>) -> Result<Vec<OsString>> {
    let position = command_position(&arguments);
    let Some(name) = arguments.get(position).and_then(|name| name.to_str()) else {
        return Ok(arguments);
    };
    let Some(spelling) = SPELLINGS.iter().find(|spelling| spelling.name == name) else {
        return match pointers::pointer(name).filter(|_| root.find_subcommand(name).is_none()) {
            Some(advice) => {
                Err(Error::invalid(format!("nvme-cli's {name} is not one of our commands"), advice))
            }
            None => Ok(arguments),
        };
    };
    let rest = arguments.split_off(position + 1);
    if let Some(help) = rest.iter().find(|&argument| argument == "--help" || argument == "-h") {
        arguments.push(help.clone());
        return Ok(arguments);
    }
    arguments.pop();
    arguments.extend(spelling.ours.split(' ').map(OsString::from));
    arguments.extend(rewrite::flags(spelling, spelling.target(root), rest)?);
    Ok(arguments)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn translated(line: &str) -> Result<String> {
        let arguments = ["vroomctl"].into_iter().chain(line.split(' ')).map(Into::into).collect();
        let ours = translate(&crate::Cli::command(), arguments)?;
        Ok(ours[1..].join(" ".as_ref()).into_string().unwrap())
    }

    #[test]
    fn every_flag_leads_to_one_of_ours() {
        let root = crate::Cli::command();
        for spelling in SPELLINGS {
            for ours in spelling.flags.iter().filter_map(|flag| flag.ours) {
                assert!(
                    find_flag(spelling.target(&root), ours).is_some(),
                    "{} {ours}",
                    spelling.name
                );
            }
        }
        with_spellings(root).debug_assert();
    }

    #[test]
    fn flags_are_read_as_getopt_reads_them() {
        for way in
            ["-n 2", "-n2", "-n=2", "--namespace-id=2", "-namespace-id 2", "--name 2", "-Hvn2"]
        {
            let ours = translated(&format!("smart-log D {way}")).unwrap();
            assert_eq!(ours, "log smart --as-nvme-cli D --namespace-id=2", "{way}");
        }
        for (theirs, ours) in [
            ("-o json id-ctrl D -o binary", "-o json identify --controller D --raw-binary"),
            ("fw-download D -o 16 -o JSON", "firmware download D --offset=16 --output-format=JSON"),
            (
                "format D --force --destroy -n -t 500",
                "format D --destroy -n --admin-timeout=500ms --command-timeout=500ms",
            ),
            ("format D --dry-run -z -- -n", "format D --dry-run -z -- -n"),
            ("bench D -n 1", "bench D -n 1"),
        ] {
            assert_eq!(translated(theirs).unwrap(), ours);
        }
        assert!(translated("delete-ns D -n 010").unwrap_err().to_string().contains("octal"));
    }

    #[test]
    fn no_line_makes_up_consent_or_panics() {
        let root = crate::Cli::command();
        let mut random = fastrand::Rng::with_seed(21);
        let pieces =
            ["-", "--", "=", "n", "d", "de", "a", "al", "o", "json", "f", "é", "0", "9", "t", ""];
        for _ in 0..20_000 {
            let mut line = vec!["vroomctl".into(), random.choice(SPELLINGS).unwrap().name.into()];
            for _ in 0..random.usize(..5) {
                let word: String =
                    (0..random.usize(..5)).map(|_| random.choice(pieces).unwrap()).collect();
                line.push(word.into());
            }
            for word in translate(&root, line).unwrap_or_default() {
                let word = word.into_string().unwrap();
                assert!(!word.starts_with("--destroy") && !word.starts_with("--all-namespaces"));
            }
        }
    }
}
