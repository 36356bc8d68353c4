//! The storage for a namespace's bytes. Callers must have checked that each byte range is in
//! bounds.

pub mod image;
mod ram;

use std::io;

use self::{image::Image, ram::Ram};
use crate::{Error, NamespaceConfig, Storage, config::Geometry, layout::Layout};

pub(crate) enum Media {
    Nothing,
    Ram(Ram),
    Image(Image),
}

impl Media {
    pub fn open(storage: &Storage, wanted: &NamespaceConfig) -> Result<(Self, Geometry), Error> {
        match storage {
            Storage::Nothing => Ok((Self::Nothing, wanted.geometry()?)),
            Storage::Ram => Ok((Self::Ram(Ram::new()), wanted.geometry()?)),
            Storage::File(path) => {
                Image::open(path, wanted).map(|(image, geometry)| (Self::Image(image), geometry))
            }
        }
    }

    pub fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        match self {
            Self::Nothing => {}
            Self::Ram(ram) => ram.read(offset, into),
            Self::Image(image) => image.read(offset, into)?,
        }
        Ok(())
    }

    pub fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        match self {
            Self::Nothing => Ok(()),
            Self::Ram(ram) => ram.write(offset, data),
            Self::Image(image) => image.write(offset, data),
        }
    }

    /// Makes the range read as zeroes, and gives its space back.
    pub fn erase(&self, offset: u64, bytes: u64) -> io::Result<()> {
        match self {
            Self::Nothing => {}
            Self::Ram(ram) => ram.erase(offset, bytes),
            Self::Image(image) => image.erase(offset, bytes)?,
        }
        Ok(())
    }

    /// The image file, if the data is stored in one. No other kind of media survives a power cut.
    pub fn image(&self) -> Option<&Image> {
        if let Self::Image(image) = self { Some(image) } else { None }
    }

    /// Records a new block size and metadata layout in the image file. Does nothing for other kinds
    /// of media.
    pub fn set_format(&self, block_bytes: u32, layout: Layout) -> io::Result<()> {
        match self {
            Self::Nothing | Self::Ram(_) => Ok(()),
            Self::Image(image) => image.set_format(block_bytes, layout),
        }
    }

    pub fn flush(&self) -> io::Result<()> {
        match self {
            Self::Nothing | Self::Ram(_) => Ok(()),
            Self::Image(image) => image.flush(),
        }
    }
}
