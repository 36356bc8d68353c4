//! The `--namespace-id` flag. If the device's name also selects a namespace, the two must agree.

use vroom::{Admin, Error, Result, spec::command::ALL_NAMESPACES, units::parse_number};

#[derive(clap::Args, Clone, Copy)]
pub struct NamespaceId {
    /// The namespace, unless the device names it
    #[arg(long, short, value_name = "ID", value_parser = parse_number::<u32>)]
    pub namespace_id: Option<u32>,
}

impl NamespaceId {
    /// Selects the given namespace, unless the ID is zero or stands for all of them. Returns the ID
    /// as it was given.
    pub fn select(self, admin: &mut Admin) -> Result<Option<u32>> {
        if let Some(id) = self.namespace_id.filter(|id| ![0, ALL_NAMESPACES].contains(id)) {
            admin.select_namespace(id)?;
        }
        Ok(self.namespace_id)
    }

    /// Selects what a command erases. The ID that stands for all namespaces needs `--all-namespaces`.
    pub fn select_to_erase(self, admin: &mut Admin, all_namespaces: bool) -> Result<()> {
        match self.select(admin)? {
            Some(ALL_NAMESPACES) if !all_namespaces => {
                Err(needs_all_namespaces("0xffffffff stands for"))
            }
            _ => Ok(()),
        }
    }

    /// The namespace that this flag or the device's name gives. Fails if neither does, and never
    /// guesses.
    pub fn required(self, admin: &mut Admin) -> Result<u32> {
        let given = self.select(admin)?.filter(|&id| id != 0);
        given.or(admin.named_namespace()).ok_or_else(|| {
            Error::invalid("no namespace was named", "add --namespace-id, from `vroomctl ns list`")
        })
    }
}

pub fn needs_all_namespaces(what: &str) -> Error {
    Error::not_ready(
        format!("{what} every namespace of the drive"),
        "to erase all of them, add --all-namespaces",
    )
}
