//! Stand-ins for the clouds. Each joins an instance to a local machine, which runs its user data.

pub mod ec2;
pub mod gce;

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use holdfast_runtime::machines::local::{Local, Options};

use super::yard::Yard;
use crate::kit::holdfast;

const LAG: Duration = Duration::from_secs(2);

/// The troubles that both clouds document.
#[derive(Default)]
pub struct Weather {
    /// Whether the first reply to each change is lost.
    pub loses_replies: bool,
    /// Launches with one of these values are refused.
    pub short_of: Vec<&'static str>,
    pub lost: BTreeSet<String>,
    pub throttled: usize,
    pub late: usize,
    pub launched: usize,
    launched_at: Option<Instant>,
    calls: u32,
}

impl Weather {
    fn throttles(&mut self) -> bool {
        self.calls += 1;
        let does = self.calls.is_multiple_of(11);
        self.throttled += usize::from(does);
        does
    }

    fn note_launch(&mut self) {
        (self.launched, self.launched_at) = (self.launched + 1, Some(Instant::now()));
    }

    /// Whether a listing is still as it was before the last launch.
    fn lags(&mut self) -> bool {
        let does = self.launched_at.is_some_and(|at| at.elapsed() < LAG);
        self.late += usize::from(does);
        does
    }

    fn loses(&mut self, change: String) -> bool {
        self.loses_replies && self.lost.insert(change)
    }
}

/// A status and a body, or nothing if the reply is lost.
type Answer = Option<(u16, String)>;

/// As a machine reaches the stand-in on this port.
pub fn programs_url(port: u16) -> String {
    format!("http://10.9.0.1:{port}/programs-{{arch}}.tar")
}

fn programs(yard: &Yard) -> PathBuf {
    yard.lab.dir().join("programs.tar")
}

/// Gives the sum of the archive that the stand-ins then serve.
pub fn pack_programs(yard: &Yard) -> Result<String> {
    let dir = yard.lab.dir().join("programs");
    std::fs::create_dir_all(dir.join("images"))?;
    for (name, file) in [
        ("holdfast", holdfast().get_program().as_ref()),
        ("kubelet", &*yard.kubelet),
        ("images/0", &*yard.image),
    ] {
        std::os::unix::fs::symlink(file, dir.join(name))?;
    }
    Command::new("tar").arg("-chf").arg(programs(yard)).arg("-C").arg(&dir).arg(".").status()?;
    Ok(String::from_utf8(Command::new("sha256sum").arg(programs(yard)).output()?.stdout)?[..64].into())
}

/// Listens in home's network. `answer` gets a request's line and headers, and its body.
fn serve(
    yard: &Yard,
    port: u16,
    answer: impl AsyncFn(&Local, &str, &str) -> Result<Answer> + Send + Sync + 'static,
) -> Result<()> {
    let (dir, programs) = (yard.state.clone(), programs(yard));
    yard.home.enter(move || {
        let listener = TcpListener::bind(("0.0.0.0", port))?;
        let local = Local::open(Options { dir, range: Some("10.9.0.0/24".parse()?), ..Options::default() })?;
        let answer = move |head: &str, body: &str| {
            tokio::runtime::Builder::new_current_thread().build()?.block_on(answer(&local, head, body))
        };
        // A thread starts in the network namespace of the one that made it.
        std::thread::spawn(move || {
            std::thread::scope(|scope| {
                for socket in listener.incoming().flatten() {
                    scope.spawn(|| {
                        converse(socket, &programs, &answer)
                            .map_err(|error| eprintln!("the cloud: {error:#}"))
                    });
                }
            });
        });
        Ok(())
    })
}

fn converse(
    mut socket: TcpStream,
    programs: &Path,
    answer: impl Fn(&str, &str) -> Result<Answer>,
) -> Result<()> {
    let mut reader = BufReader::new(socket.try_clone()?);
    let lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head: String = lines.map(|line| line + "\r\n").collect();
    if head.starts_with(&format!("GET /programs-{}.tar", holdfast_fence::host::go_arch())) {
        let mut file = std::fs::File::open(programs)?;
        write!(socket, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", file.metadata()?.len())?;
        return Ok(std::io::copy(&mut file, &mut socket).map(drop)?);
    }
    let (length, mut body) =
        (head.lines().find_map(|line| line.strip_prefix("content-length: ")), String::new());
    reader.take(length.unwrap_or("0").parse()?).read_to_string(&mut body)?;
    let Some((status, reply)) = answer(&head, &body)? else { return Ok(()) };
    let length = reply.len();
    Ok(write!(socket, "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{reply}")?)
}
