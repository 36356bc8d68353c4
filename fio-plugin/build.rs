//! Marks the library as never to be unloaded. fio unloads an engine whenever a job ends, but ours
//! holds the drives for all jobs.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
