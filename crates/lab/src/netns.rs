//! Anonymous network namespaces. Only file descriptors and processes hold them, so they need no
//! mount, have no name to clash on, and vanish with their owner.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Weak};

use anyhow::{Context, Result, anyhow};
use holdfast_fence::host::system_program;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

#[derive(Clone)]
pub(crate) struct Netns(Weak<File>);

impl Netns {
    /// Makes a namespace that lasts as long as the returned file.
    pub fn create() -> Result<(Self, Arc<File>)> {
        let file = on_own_thread(|| {
            switch(None)?;
            File::open("/proc/thread-self/ns/net")
        });
        let file = Arc::new(file.context("creating a network namespace, which needs root on Linux")?);
        Ok((Self(Arc::downgrade(&file)), file))
    }

    /// A namespace that something else has made, for as long as the returned file lasts.
    pub fn open(path: &Path) -> Result<(Self, Arc<File>)> {
        let file = Arc::new(File::open(path).with_context(|| format!("opening {}", path.display()))?);
        Ok((Self(Arc::downgrade(&file)), file))
    }

    fn file(&self) -> Result<Arc<File>> {
        self.0.upgrade().context("the lab has been dropped")
    }

    /// A path by which other programs can open the namespace.
    pub fn path(&self) -> Result<String> {
        Ok(format!("/proc/{}/fd/{}", std::process::id(), self.file()?.as_raw_fd()))
    }

    /// Runs a brief action inside. Sockets that it opens stay there.
    pub fn enter<T: Send>(&self, action: impl FnOnce() -> io::Result<T> + Send) -> Result<T> {
        let file = self.file()?;
        on_own_thread(|| switch(Some(&file)).and_then(|()| action()))
    }
}

/// A command that runs in `netns`, or on the host. nsenter execs, so the child's ID is the program's.
pub(crate) fn command(netns: Option<&Netns>, program: impl AsRef<OsStr>) -> Result<Command> {
    let mut command = match netns {
        None => Command::new(program),
        Some(netns) => {
            let mut nsenter = Command::new(system_program("nsenter")?);
            nsenter.arg(format!("--net={}", netns.path()?)).arg("--").arg(program);
            nsenter
        }
    };
    command.stdin(Stdio::null());
    Ok(command)
}

/// A TCP address, in a namespace or on the host.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub netns: Option<Netns>,
    pub addr: SocketAddr,
}

impl Endpoint {
    fn socket(&self) -> Result<TcpSocket> {
        match &self.netns {
            Some(netns) => netns.enter(TcpSocket::new_v4),
            None => Ok(TcpSocket::new_v4()?),
        }
    }

    pub async fn connect(&self) -> Result<TcpStream> {
        let stream = self.socket()?.connect(self.addr).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    pub fn listen(&self) -> Result<TcpListener> {
        let socket = self.socket()?;
        socket.set_reuseaddr(true)?;
        // A concurrent fork may hold this port's previous listener for a moment longer.
        socket.set_reuseport(true)?;
        socket.bind(self.addr).with_context(|| format!("listening on {}", self.addr))?;
        Ok(socket.listen(1024)?)
    }
}

/// A thread's namespace must never leak into a pool that runs other work.
fn on_own_thread<T: Send>(action: impl FnOnce() -> io::Result<T> + Send) -> Result<T> {
    let result = std::thread::scope(|scope| scope.spawn(action).join());
    Ok(result.map_err(|_| anyhow!("a namespace thread panicked"))??)
}

/// Moves this thread into `target`, or into a new namespace.
#[cfg(target_os = "linux")]
fn switch(target: Option<&File>) -> io::Result<()> {
    use nix::sched::{CloneFlags, setns, unshare};
    Ok(match target {
        Some(file) => setns(file, CloneFlags::CLONE_NEWNET),
        None => unshare(CloneFlags::CLONE_NEWNET),
    }?)
}

#[cfg(not(target_os = "linux"))]
fn switch(_: Option<&File>) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
