//! Queries rtnetlink for the facts about a network interface that sysfs lacks.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::FromRawFd,
};

use vroom_dma::units::format_mac_address;

const HEADER_BYTES: usize = size_of::<libc::nlmsghdr>();
/// The size of `ifinfomsg`. Both `ifinfomsg` and the shorter `ifaddrmsg` have the interface's index
/// at byte 4.
const LINK_BYTES: usize = 16;
const NLM_F_DUMP_INTR: u16 = 0x10;

/// Whether the interface has an address of any family, under any label.
pub fn has_address(index: u32) -> io::Result<bool> {
    Ok(!dump(libc::RTM_GETADDR, index)?.is_empty())
}

/// The Ethernet address of the interface with this index in our network namespace.
pub fn mac_address(index: u32) -> io::Result<Option<String>> {
    let links = dump(libc::RTM_GETLINK, index)?;
    let attributes = links.iter().flat_map(|link| records(link.get(LINK_BYTES..).unwrap_or(&[])));
    let mut addresses = attributes.filter(|attribute| u16_at(attribute, 2) == libc::IFLA_ADDRESS);
    Ok(addresses.next().map(|attribute| format_mac_address(&attribute[4..])))
}

fn u16_at(bytes: &[u8], offset: usize) -> u16 {
    bytes.get(offset..offset + 2).map_or(0, |two| u16::from_ne_bytes([two[0], two[1]]))
}

/// Splits `bytes` into netlink messages or attributes. Both kinds of record start with their
/// length, and are padded to four bytes. A message's length field has 32 bits, but reading the
/// first 16 suffices: no message here reaches 64 KiB, and all supported CPUs are little-endian.
fn records(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let record = bytes.get(..u16_at(bytes, 0).into()).filter(|record| record.len() >= 4)?;
        bytes = bytes.get(record.len().next_multiple_of(4)..).unwrap_or(&[]);
        Some(record)
    })
}

/// Sends a dump request, and returns the bodies of the replies about the interface `index`.
fn dump(request: u16, index: u32) -> io::Result<Vec<Vec<u8>>> {
    #[allow(unsafe_code)]
    // SAFETY: the call takes no pointer, and a descriptor that it returns is new.
    let mut socket = unsafe {
        match libc::socket(libc::AF_NETLINK, libc::SOCK_RAW | libc::SOCK_CLOEXEC, 0) {
            ..0 => return Err(io::Error::last_os_error()),
            descriptor => File::from_raw_fd(descriptor),
        }
    };
    let mut message = [0; HEADER_BYTES + LINK_BYTES];
    message[..4].copy_from_slice(&((HEADER_BYTES + LINK_BYTES) as u32).to_ne_bytes());
    message[4..6].copy_from_slice(&request.to_ne_bytes());
    message[6..8].copy_from_slice(&((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
    socket.write_all(&message)?;

    let mut bodies = Vec::new();
    let mut buffer = vec![0; u16::MAX.into()];
    loop {
        let bytes = socket.read(&mut buffer)?;
        for answer in records(&buffer[..bytes]) {
            let body = answer.get(HEADER_BYTES..).unwrap_or(&[]);
            let is_whole = u16_at(answer, 6) & NLM_F_DUMP_INTR == 0;
            match i32::from(u16_at(answer, 4)) {
                libc::NLMSG_DONE if is_whole && body.starts_with(&[0; 4]) => return Ok(bodies),
                kind if !is_whole || [libc::NLMSG_DONE, libc::NLMSG_ERROR].contains(&kind) => {
                    return Err(io::Error::other("the kernel's list of interfaces broke off"));
                }
                _ if body.get(4..8) == Some(&index.to_ne_bytes()) => bodies.push(body.into()),
                _ => {}
            }
        }
    }
}
