//! The Identify data structures (Base 2.1, section 5.1.13). The accessors never panic, whatever
//! data the drive sends.

mod bits;
mod capabilities;
mod controller;
mod layout;
mod namespace;
mod nvm;

pub use self::{
    controller::{HostMemoryBufferSize, IdentifyController, PowerState},
    namespace::{AtomicBoundary, IdentifyNamespace, LbaFormat},
    nvm::{NvmLimits, command_set_of, uuid_of},
};
use crate::PAGE_BYTES;

pub(crate) type Page = Box<[u8; PAGE_BYTES]>;

/// Decodes a size limit of 2^`exponent` pages. An exponent of zero means that there is no limit.
pub(crate) fn size_limit(exponent: u8) -> Option<u64> {
    (exponent != 0).then(|| (PAGE_BYTES as u64) << exponent.min(40))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(bytes: &[(usize, u8)]) -> Page {
        let mut page = Box::new([0; PAGE_BYTES]);
        bytes.iter().for_each(|&(offset, byte)| page[offset] = byte);
        page
    }

    #[test]
    fn the_high_format_bits_count_only_beyond_16_formats() {
        let mut namespace = IdentifyNamespace(Box::new([0; PAGE_BYTES]));
        namespace.0[26] = 0b010_0001;
        namespace.0[25] = 15;
        assert_eq!(namespace.format_index(), 1);
        namespace.0[25] = 16;
        assert_eq!(namespace.format(), None);
        namespace.0[25] = 17;
        namespace.0[128 + 17 * 4 + 2] = 12;
        assert_eq!(namespace.format().unwrap().block_bytes(), Some(4096));
    }

    #[test]
    fn all_ones_decode_without_overflow() {
        let page = Box::new([0xff; PAGE_BYTES]);
        let controller = IdentifyController(page.clone());
        assert_eq!(controller.max_transfer_bytes(), Some(1 << 52));
        assert_eq!(controller.awupf_blocks(), 65536);
        let json = serde_json::to_string(&controller).unwrap();
        assert!(json.contains(&format!("\"tnvmcap\":{}", u128::MAX)));
        assert_eq!(IdentifyNamespace(page.clone()).format().unwrap().block_bytes(), None);
        assert_eq!(command_set_of(&page), None);
    }

    #[test]
    fn the_reserved_value_of_sgls_means_no_sgls() {
        let alignment = |sgls| IdentifyController::from(page(&[(536, sgls)])).sgl_alignment();
        assert_eq!([0, 1, 2, 3, 4].map(alignment), [None, Some(1), Some(4), None, None]);
    }

    #[test]
    fn zero_in_an_atomic_field_is_no_size() {
        let namespace = |bytes: &[_]| IdentifyNamespace::from(page(bytes));
        assert_eq!(namespace(&[(24, 0b10), (36, 7)]).nawupf_blocks(), Some(8));
        assert_eq!(namespace(&[(24, 0b01), (36, 7)]).nawupf_blocks(), None);
        assert_eq!(namespace(&[(24, 0b10)]).nawupf_blocks(), None);
        assert_eq!(namespace(&[(42, 3)]).atomic_boundary(), None);
        let boundary = namespace(&[(42, 3), (44, 15)]).atomic_boundary();
        assert_eq!(boundary, Some(AtomicBoundary { offset: 3, blocks: 16 }));
    }
}
