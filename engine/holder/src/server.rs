//! The thread that answers clients. It never waits for a client, and uses a bounded amount of
//! memory for each.

use std::{
    os::fd::OwnedFd,
    process,
    sync::{Arc, atomic::Ordering},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use rustix::{
    event::{EventfdFlags, PollFd, PollFlags, eventfd, poll},
    io::Errno,
    net::{SocketFlags, accept_with, bind, listen},
};
use vroom_dma::Context;
use vroom_error::Result;

use crate::{
    address::{Address, Key},
    peer::Peer,
    shared::Shared,
    traffic::Follower,
    wire::{self, Activity, Greeting, MAX_REQUEST_BYTES, Refusal, Reply, Request},
};

const MAX_CLIENTS: usize = 32;
const BACKLOG: i32 = 128;
/// The pause after each request. It keeps a client that floods the server from using much CPU time,
/// or from monopolising the admin queue, which error recovery needs too.
const PAUSE: Duration = Duration::from_millis(1);

pub struct Server {
    stop: Arc<OwnedFd>,
    thread: Option<JoinHandle<()>>,
    pid: u32,
}

impl Server {
    pub fn start(key: Key, greeting: Greeting, shared: Arc<Shared>) -> Result<Self> {
        let open = || {
            let listener = wire::socket()?;
            bind(&listener, &Address::new(key).socket_name())?;
            listen(&listener, BACKLOG)?;
            Ok::<_, Errno>((listener, Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?)))
        };
        let (listener, stop) = open().context("listen on a Unix socket")?;
        let responder =
            Responder { listener, stop: stop.clone(), greeting, shared, clients: Vec::new() };
        let thread = thread::Builder::new().name("holder".into()).spawn(|| responder.run());
        Ok(Self { stop, thread: Some(thread.context("start a thread")?), pid: process::id() })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Only the process that started the thread may stop it. A forked child shares the eventfd,
        // but does not have the thread.
        if self.pid == process::id() && rustix::io::write(&self.stop, &1u64.to_ne_bytes()).is_ok() {
            self.thread.take().map(JoinHandle::join);
        }
    }
}

struct Client {
    socket: OwnedFd,
    pid: u32,
    last_heard: Instant,
    /// The snapshots of the I/O counters from this client's earlier requests, from which rates are
    /// computed. `None` until the client first sends `Request::Activity`.
    follower: Option<Follower>,
}

struct Responder {
    listener: OwnedFd,
    stop: Arc<OwnedFd>,
    greeting: Greeting,
    shared: Arc<Shared>,
    clients: Vec<Client>,
}

impl Responder {
    fn run(mut self) {
        loop {
            let clients = self.clients.iter().map(|client| &client.socket);
            let all = [&*self.stop, &self.listener].into_iter().chain(clients);
            let mut all: Vec<_> = all.map(|socket| PollFd::new(socket, PollFlags::IN)).collect();
            // If `poll` fails, as it does on a signal, no descriptor is marked ready, and the loop
            // just repeats.
            let _ = poll(&mut all, None);
            let ready: Vec<_> = all.iter().map(|polled| !polled.revents().is_empty()).collect();
            if ready[0] {
                return;
            }
            let mut has_spoken = ready[2..].iter();
            self.clients.retain_mut(|client| {
                has_spoken.next() != Some(&true) || client.answer(&self.shared)
            });
            if ready[1] {
                (0..BACKLOG).map_while(|_| self.admit()).count();
            }
            let is_watched = self.clients.iter().any(|client| client.follower.is_some());
            self.shared.is_watched.store(is_watched, Ordering::Relaxed);
            thread::sleep(PAUSE);
        }
    }

    /// Accepts or refuses the next connection. Returns `None` if no connection could be taken from
    /// the listening socket.
    fn admit(&mut self) -> Option<()> {
        let socket =
            accept_with(&self.listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK).ok()?;
        let Some(peer) = Peer::of(&socket).filter(|peer| peer.is_root_or_our_user()) else {
            let _ = wire::send(&socket, &Reply::Refused(Refusal::OtherUser), &[]);
            return Some(());
        };
        if wire::send(&socket, &Reply::Greeting(self.greeting.clone()), &[]).is_ok() {
            // When the list is full, drop the client that has been silent longest, so that idle
            // clients cannot lock others out.
            if self.clients.len() == MAX_CLIENTS {
                self.clients.sort_by_key(|client| client.last_heard);
                self.clients.remove(0);
            }
            let last_heard = Instant::now();
            self.clients.push(Client { socket, pid: peer.pid, last_heard, follower: None });
        }
        Some(())
    }
}

impl Client {
    /// Answers one request, and returns whether to keep the client.
    fn answer(&mut self, shared: &Shared) -> bool {
        self.last_heard = Instant::now();
        let mut buffer = [0; MAX_REQUEST_BYTES];
        let (reply, data) = match wire::receive(&self.socket, &mut buffer) {
            Ok(Some((Request::Activity, []))) => (self.activity(shared), Vec::new()),
            Ok(Some((Request::Admin(request), []))) => {
                let outcome = shared.execute(&request, self.pid);
                thread::sleep(PAUSE);
                outcome.unwrap_or_else(|refusal| (Reply::Refused(refusal), Vec::new()))
            }
            Ok(_) => {
                let _ = wire::send(&self.socket, &Reply::Refused(Refusal::Malformed), &[]);
                return false;
            }
            Err(error) => return error == Errno::AGAIN,
        };
        // The send fails if the client has let unread replies fill the socket's buffer. That client
        // is then dropped.
        wire::send(&self.socket, &reply, &data).is_ok()
    }

    fn activity(&mut self, shared: &Shared) -> Reply {
        let sources = shared.sources.alive();
        let counts: Vec<_> =
            sources.iter().filter_map(|source| Some((source.id, (source.count)()?))).collect();
        Reply::Activity(Activity {
            is_counting: !sources.is_empty(),
            load: self.follower.get_or_insert_default().follow(counts),
            resets: shared.resets(),
        })
    }
}
