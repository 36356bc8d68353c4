//! Writes a greeting to block 0 and reads it back. Usage: `hello_world [DEVICE [SERIAL]]`. This
//! overwrites block 0, so for a real drive you must give its serial number as consent.

use vroom::Drive;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let device = arguments.next().unwrap_or("emu".into());
    let destroy: Vec<String> = arguments.collect();

    let drive = Drive::open(&device.parse()?)?;
    let namespace = drive.writable_namespace(&destroy)?;
    let mut io = drive.blocking(&namespace)?;

    let mut greeting = drive.allocate(namespace.block_bytes())?;
    greeting[..12].copy_from_slice(b"Hello world!");
    io.write(0, greeting)?;

    let block = io.read(0, drive.allocate(namespace.block_bytes())?)?;
    println!("{}", String::from_utf8_lossy(&block[..12]));
    Ok(())
}
