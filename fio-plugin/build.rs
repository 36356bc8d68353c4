//! Marks the library so that it is never unloaded. fio unloads an engine whenever a job ends, but
//! our engine keeps the drives open for all jobs.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
