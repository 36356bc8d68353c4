//! Sends admin commands to read a drive's health log and one of its features. Usage: `smart_log
//! [DEVICE]`. A drive that is bound to the kernel's driver stays bound to that driver.

use vroom::{Admin, Select, spec::Feature};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = std::env::args().nth(1).unwrap_or("emu".into());
    let admin = Admin::open(&device.parse()?)?;

    let health = admin.smart_log()?;
    println!("media errors: {}", health.fields().media_errors.get());

    let write_cache = admin.feature(Feature::WRITE_CACHE, Select::Current)?;
    println!("write cache:  {}", if write_cache & 1 == 1 { "on" } else { "off" });
    Ok(())
}
