//! What a `bind` may have changed, for when there is no record of it.

use vroom_dma::{
    Host, PageSize,
    backend::{BackendKind, Node, checks},
    hugepages::Pool,
    pci::Function,
};
use vroom_error::Result;

use crate::{change::Change, devices::controllers};

/// The type that gives a group in identity mode the kernel's default again, unless identity is
/// what all groups of this machine have.
pub(crate) fn group_type(function: &Function) -> Option<String> {
    let is_identity = function.iommu_group().is_some() && checks::untranslated(function).is_ok();
    let translates = |other: &Function| checks::untranslated(other).is_err();
    (is_identity && Function::all(function.host()).iter().any(translates)).then(|| "auto".into())
}

/// Takes back the mounts and the grant of /dev/iommu, unless a drive that is still bound may need them.
pub(crate) fn remove(host: &Host) -> Result<()> {
    let all = controllers(host);
    let is_needed = |backend: BackendKind| {
        all.iter().any(|function| function.driver().as_deref() == Some(backend.kernel_driver()))
    };
    let mut changes = Vec::new();
    if !is_needed(BackendKind::Phys) {
        changes.extend(PageSize::ALL.map(|page_size| Change::MountHugepages { page_size }));
    }
    if let Some(any) = all.first().filter(|_| !is_needed(BackendKind::Iommufd)) {
        let (address, node) = (any.address(), Node::Iommufd);
        changes.push(Change::Grant { address, node, uid: 0, previous_uid: Some(0) });
    }
    Ok(changes.iter().try_for_each(|change| change.undo(host))?)
}

/// The machine's hugepages in words, if it has any, and how to free them.
pub(crate) fn hugepages(host: &Host) -> Option<(String, String)> {
    let pools = PageSize::ALL.map(Pool::machine_wide).into_iter();
    let (pages, files): (Vec<_>, Vec<_>) = pools
        .filter(|pool| pool.total(host) > 0)
        .map(|pool| {
            let pages = format!("{} hugepages of {}", pool.total(host), pool.page_size);
            (pages, pool.path("nr_hugepages"))
        })
        .unzip();
    let fix = format!("write the number that the machine should keep to {}", files.join(" and "));
    (!pages.is_empty()).then(|| (pages.join(" and "), fix))
}
