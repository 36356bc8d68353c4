//! The data structures that Identify returns.

use crate::{
    command::{Command, Failure, require, status::*},
    config::MAX_NAMESPACE_ID,
    controller::{Controller, Namespace},
    nvm::{MAX_TRIM_BLOCKS, MAX_TRIM_RANGES},
    registers::VERSION,
};

struct Page(Vec<u8>);

impl Page {
    fn put(&mut self, offset: usize, bytes: &[u8]) {
        self.0[offset..offset + bytes.len()].copy_from_slice(bytes);
    }

    fn put_padded(&mut self, offset: usize, width: usize, text: &str) {
        self.0[offset..offset + width].fill(b' ');
        self.put(offset, text.as_bytes());
    }
}

impl Controller {
    pub fn identify(&self, command: &Command) -> Result<Vec<u8>, Failure> {
        let mut page = Page(vec![0; 4096]);
        let id = command.namespace_id();
        let valid_id =
            || require((1..=MAX_NAMESPACE_ID).contains(&id), INVALID_NAMESPACE, "no such NSID");
        match command.dword(10) as u8 {
            0x00 => {
                valid_id()?;
                // An inactive namespace is all zeroes.
                self.namespace(id).into_iter().for_each(|active| describe(active, &mut page));
            }
            0x01 => self.describe_controller(&mut page),
            0x02 => {
                let later = self.namespaces.iter().filter(|namespace| namespace.id > id);
                for (index, namespace) in later.enumerate() {
                    page.put(4 * index, &namespace.id.to_le_bytes());
                }
            }
            0x03 => {
                valid_id()?;
                let namespace = self.namespace(id).ok_or(Failure::Status(INVALID_FIELD))?;
                // An EUI-64 comes first, so that a host has to walk the list.
                page.put(0, &[1, 8, 0, 0]);
                page.put(4, &u64::from(id).to_be_bytes());
                page.put(12, &[4, 1, 0, 0, if namespace.zoned { 2 } else { 0 }]);
            }
            0x06 if command.dword(11) >> 24 == 0 => {
                page.put(3, &[MAX_TRIM_RANGES]);
                page.put(4, &MAX_TRIM_BLOCKS.to_le_bytes());
            }
            _ => return Err(Failure::Status(INVALID_FIELD)),
        }
        Ok(page.0)
    }

    fn describe_controller(&self, page: &mut Page) {
        let bytes = |namespace: &Namespace| u128::from(namespace.blocks) << namespace.block_shift;
        page.put_padded(4, 20, &self.config.serial);
        page.put_padded(24, 40, &self.config.model);
        page.put_padded(64, 8, "1");
        page.put(77, &[self.config.mdts]);
        page.put(80, &VERSION.to_le_bytes());
        page.put(111, &[1]); // An I/O controller.
        page.put(280, &self.namespaces.iter().map(bytes).sum::<u128>().to_le_bytes());
        page.put(512, &[0x66, 0x44]); // Entries of 64 and 16 bytes.
        page.put(516, &MAX_NAMESPACE_ID.to_le_bytes());
        page.put(520, &[0b1100]); // Dataset Management and Write Zeroes.
        page.put(525, &[1]); // A volatile write cache.
    }
}

fn describe(namespace: &Namespace, page: &mut Page) {
    for offset in [0, 8, 16] {
        page.put(offset, &namespace.blocks.to_le_bytes());
    }
    // The format in use is the second, so that a host has to look it up.
    page.put(25, &[1, 1]);
    page.put(33, &[1]); // Deallocated blocks read as zeroes.
    page.put(120, &u64::from(namespace.id).to_be_bytes());
    page.put(130, &[if namespace.block_shift == 9 { 12 } else { 9 }]);
    page.put(132, &namespace.metadata_bytes.to_le_bytes());
    page.put(134, &[namespace.block_shift as u8]);
}
