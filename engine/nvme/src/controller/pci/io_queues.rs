//! The resources of an I/O queue pair on a controller that we drive: doorbells, space in the
//! controller memory buffer, and an interrupt vector.

use std::sync::Arc;

use vroom_dma::interrupt::{Listener, Msix};
use vroom_error::{Error, Result};

use super::{PciLink, cmb::CmbRing, session::QueueSpec, shadow_doorbells::ShadowPages};
use crate::{
    options::ShadowDoorbells,
    ring::{Doorbells, Rings},
    task::block_on,
};

/// The most MSI-X vectors that we use: one for the admin queue, and 128 for I/O queues. With more
/// than 128 I/O queues, several queues share a vector.
const MAX_VECTORS: usize = 129;

/// The controller's features that only I/O queues use. Each is set up when the first queue needs
/// it.
#[derive(Default)]
pub struct IoSetup {
    has_offered_memory: bool,
    /// `None` until the first I/O queue, and `Some(None)` if shadow doorbells are not used.
    shadow_pages: Option<Option<Arc<ShadowPages>>>,
    msix: Option<Arc<Msix>>,
}

/// The controller's resources that one queue pair holds. Drop this only after the pair was deleted
/// or the controller was reset.
pub struct PciQueue {
    id: u16,
    vector: Option<u16>,
    shadow_pages: Option<Arc<ShadowPages>>,
    cmb_ring: Option<CmbRing>,
}

impl PciQueue {
    /// Empties `rings`, and returns the parameters for creating a queue pair on them. No queue on
    /// the controller may still be using these rings.
    pub fn restart(&self, link: &PciLink, rings: &mut Rings) -> QueueSpec {
        let hardware = &link.hardware;
        let Doorbells { mut submission_tail, mut completion_head } =
            hardware.doorbells(self.id).expect("they were checked");
        if let Some(pages) = &self.shadow_pages {
            let [tail_offset, head_offset] = hardware.doorbell_offsets(self.id);
            submission_tail = pages.in_front_of(submission_tail, tail_offset);
            completion_head = pages.in_front_of(completion_head, head_offset);
        }
        if let Some(ring) = &self.cmb_ring {
            submission_tail = ring.in_front_of(submission_tail, rings.submissions.view());
        }
        rings.restart();
        rings.set_doorbells(Doorbells { submission_tail, completion_head });
        QueueSpec {
            id: self.id,
            entries: rings.entries(),
            submissions: self.cmb_ring.as_ref().map_or(rings.submissions.iova(), CmbRing::address),
            completions: rings.completions.iova(),
            vector: self.vector,
        }
    }
}

impl PciLink {
    /// Reserves the resources for the queue pair `id`, whose rings have `entries` entries. It does
    /// not reserve an interrupt vector.
    pub fn reserve(&self, id: u16, entries: usize) -> Result<PciQueue> {
        self.hardware.doorbells(id)?;
        let cmb_ring = self.cmb.as_ref().map(|cmb| cmb.reserve(entries)).transpose()?;
        Ok(PciQueue { id, vector: None, shadow_pages: self.shadow_pages()?, cmb_ring })
    }

    fn shadow_pages(&self) -> Result<Option<Arc<ShadowPages>>> {
        let mut setup = self.io_setup.lock().unwrap();
        if setup.shadow_pages.is_none() {
            setup.shadow_pages = Some(if self.wants_shadow_doorbells {
                self.in_session(|session| block_on(session.offer_shadow_doorbells(&self.domain)))?
            } else {
                None
            });
        }
        let pages = setup.shadow_pages.clone().flatten();
        if pages.is_none() && self.needs_shadow_doorbells {
            let cause = "the controller lists shadow doorbells, and refuses them";
            return Err(Error::not_ready(cause, "leave them on auto"));
        }
        Ok(pages)
    }

    /// Whether the controller's I/O queues use shadow doorbells.
    pub fn shadow_doorbells(&self) -> ShadowDoorbells {
        let was_refused = match &self.io_setup.lock().unwrap().shadow_pages {
            Some(pages) => pages.as_ref().is_none_or(|pages| pages.is_abandoned()),
            None => false,
        };
        if self.wants_shadow_doorbells && !was_refused {
            ShadowDoorbells::On
        } else {
            ShadowDoorbells::Off
        }
    }

    /// Turns MSI-X on, or says why this controller can have no interrupts.
    pub fn enable_interrupts(&self) -> Result<Arc<Msix>> {
        let mut setup = self.io_setup.lock().unwrap();
        if let Some(msix) = &setup.msix {
            return Ok(msix.clone());
        }
        let vectors = MAX_VECTORS.min(self.queue_pairs + 1);
        Ok(setup.msix.insert(Msix::enable(self.hardware.device.clone(), vectors)?).clone())
    }

    /// How many interrupts the controller's queues have received.
    pub fn interrupts(&self) -> u64 {
        self.io_setup.lock().unwrap().msix.as_ref().map_or(0, |msix| msix.count())
    }

    /// Assigns an interrupt vector to a queue pair, and returns a listener for that vector. Call
    /// this before the pair is created on the controller.
    pub fn listen(&self, queue: &mut PciQueue) -> Result<Listener> {
        let msix = self.enable_interrupts()?;
        // Vector 0 belongs to the admin queue. I/O queues share it only if the controller has no
        // other vector.
        let vector = (usize::from(queue.id) - 1)
            .checked_rem(msix.vectors() - 1)
            .map_or(0, |index| index + 1);
        queue.vector = Some(vector as u16);
        Ok(msix.listen(vector)?)
    }

    /// Creates a queue pair on the controller, and returns the epoch in which the pair exists.
    /// After a failure, the controller no longer uses the rings, unless it could not be stopped
    /// (see `is_out_of_control`).
    pub fn create_queues(&self, queue: &PciQueue, rings: &mut Rings) -> Result<u64> {
        let mut setup = self.io_setup.lock().unwrap();
        if !std::mem::replace(&mut setup.has_offered_memory, true) {
            self.in_session(|session| block_on(session.offer_host_memory(&self.domain)))?;
        }
        block_on(self.session.lock().create_queues(queue.restart(self, rings)))
    }

    /// Deletes a queue pair that was created in `epoch`. Afterwards the controller no longer uses
    /// the rings, unless it could not be stopped (see `is_out_of_control`).
    pub fn delete_queues(&self, epoch: u64, id: u16, rings: &mut Rings) {
        // The error can be ignored: a failure makes `in_session` reset the controller, which
        // deletes the queues too.
        let _ = self.in_session(|session| {
            if session.epoch() != epoch {
                return Ok(());
            }
            self.hardware.check()?;
            rings.completions.acknowledge();
            block_on(session.delete_queues(id))
        });
    }
}
