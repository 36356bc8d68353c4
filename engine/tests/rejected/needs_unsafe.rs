use vroom::dma::{
    backend::{Backend, Mapped},
    protection::PageTables,
};

fn unmap(tables: &dyn PageTables, backend: &dyn Backend, forged: &Mapped) {
    let _ = tables.unmap(0..4096);
    tables.release(0..4096);
    let _ = backend.unmap(forged);
}

fn main() {}
