//! `--tag`: facts about a run that the user knows, but that vroom cannot find out by itself.

use std::collections::BTreeMap;

use vroom::{Error, Result};

#[derive(clap::Args)]
pub struct Tags {
    /// Save a note with the results, such as commit=1f2e3d; repeat for several
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_tag)]
    tag: Vec<(String, String)>,
}

fn parse_tag(text: &str) -> Result<(String, String)> {
    let (key, value) = (text.split_once('=').filter(|(key, _)| !key.trim().is_empty()))
        .ok_or_else(|| Error::malformed("a tag needs a name and a value, as in commit=1f2e3d"))?;
    Ok((key.trim().into(), value.into()))
}

impl Tags {
    pub fn into_map(self) -> Result<BTreeMap<String, String>> {
        let mut tags = BTreeMap::new();
        for (key, value) in self.tag {
            if tags.insert(key.clone(), value).is_some() {
                return Err(Error::invalid(format!("the tag {key:?} is given twice"), "keep one"));
            }
        }
        Ok(tags)
    }
}
