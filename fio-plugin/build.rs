//! fio unloads an engine whenever one job is done with it; ours must stay until the process ends.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
