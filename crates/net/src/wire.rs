//! The wire format, version 1. Numbers are big-endian.
//!
//! Inside TLS 1.3, each end first sends a hello without waiting for the other's: `holdfast`, the [`VERSION`] in two
//! bytes, and its name after two bytes of length. No later version may change the first ten bytes. Frames follow:
//! one byte of kind, four of stream and two of length, and then the payload.
//!
//! | kind | payload | meaning |
//! |---|---|---|
//! | 1 open | header | A new stream. The dialler's are odd and the listener's even. Data may follow at once. |
//! | 2 accept | | The stream is connected. |
//! | 3 refuse | 1 byte, text | It is not, and none of its data was passed on: 0 refused, 1 denied, 2 try elsewhere. |
//! | 4 data | bytes | They use up credit, of which each direction starts with [`FIRST_CREDIT`]. |
//! | 5 grant | 4 bytes | The receiver gives more credit. |
//! | 6 yield | 4 bytes | An idle sender gives credit back. |
//! | 7 end | | No more data in this direction. |
//! | 8 reset | | The stream is over in both. |
//! | 9 ping | 8 bytes | Each end sends one a second. |
//! | 10 pong | the ping's | |
//! | 11 drain | | Open new streams elsewhere if you can. |
//! | 12 close | | Nothing follows. The receiver hangs up. |
//!
//! The last four have stream 0. A frame for a stream that is not open is ignored, since it may have crossed a reset.
//! Anything else that breaks these rules ends the link. A stream that carries UDP holds each datagram after two
//! bytes of length, and an end on it says that the port is unreachable.

pub const MAGIC: &[u8; 8] = b"holdfast";
pub const VERSION: u16 = 1;
/// A little more than TCP's first window.
pub const FIRST_CREDIT: usize = 16 << 10;
pub const LARGEST_HEADER: usize = 4096;
pub(crate) const LARGEST_TEXT: usize = 512;
pub(crate) const HEAD: usize = 7;
/// With its head, it fills four TLS records.
pub(crate) const LARGEST_DATA: usize = (64 << 10) - HEAD;

/// What the other end did wrong.
pub(crate) type Violation = &'static str;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Frame<'a> {
    Open(&'a [u8]),
    Accept,
    Refuse(Refusal),
    Data(&'a [u8]),
    Grant(u32),
    Yield(u32),
    End,
    Reset,
    Ping(u64),
    Pong(u64),
    Drain,
    Close,
}

/// The other end's words reach logs and terminals.
pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(LARGEST_TEXT)]).replace(char::is_control, " ")
}

impl<'a> Frame<'a> {
    /// Takes the first frame and its stream off `input`, if it is whole.
    pub fn read(input: &mut &'a [u8]) -> Result<Option<(u32, Self)>, Violation> {
        fn exactly<const N: usize>(payload: &[u8]) -> Result<[u8; N], Violation> {
            payload.try_into().map_err(|_| "a number of the wrong length")
        }
        let Some((&[kind, a, b, c, d, high, low], rest)) = input.split_first_chunk() else { return Ok(None) };
        let Some((payload, rest)) = rest.split_at_checked(u16::from_be_bytes([high, low]).into()) else {
            return Ok(None);
        };
        let frame = match (kind, payload) {
            (1, header) if header.len() <= LARGEST_HEADER => Self::Open(header),
            (2, []) => Self::Accept,
            (3, [0, why @ ..]) => Self::Refuse(Refusal::Refused(text(why))),
            (3, [1, why @ ..]) => Self::Refuse(Refusal::Denied(text(why))),
            (3, [2, why @ ..]) => Self::Refuse(Refusal::Unable(text(why))),
            (4, [_, ..]) => Self::Data(payload),
            (5, _) => Self::Grant(u32::from_be_bytes(exactly(payload)?)),
            (6, _) => Self::Yield(u32::from_be_bytes(exactly(payload)?)),
            (7, []) => Self::End,
            (8, []) => Self::Reset,
            (9, _) => Self::Ping(u64::from_be_bytes(exactly(payload)?)),
            (10, _) => Self::Pong(u64::from_be_bytes(exactly(payload)?)),
            (11, []) => Self::Drain,
            (12, []) => Self::Close,
            _ => return Err("a frame that cannot be read"),
        };
        *input = rest;
        Ok(Some((u32::from_be_bytes([a, b, c, d]), frame)))
    }

    pub fn write(&self, stream: u32, output: &mut Vec<u8>) {
        let mut put = |kind: u8, fixed: &[u8], rest: &[u8]| {
            output.push(kind);
            output.extend_from_slice(&stream.to_be_bytes());
            output.extend_from_slice(&((fixed.len() + rest.len()) as u16).to_be_bytes());
            output.extend_from_slice(fixed);
            output.extend_from_slice(rest);
        };
        match self {
            Self::Open(header) => put(1, &[], header),
            Self::Accept => put(2, &[], &[]),
            Self::Refuse(refusal) => {
                let (code, why) = match refusal {
                    Refusal::Refused(why) => (0, why),
                    Refusal::Denied(why) => (1, why),
                    Refusal::Unable(why) => (2, why),
                };
                put(3, &[code], &why.as_bytes()[..why.floor_char_boundary(LARGEST_TEXT)]);
            }
            Self::Data(data) => put(4, &[], data),
            Self::Grant(credit) => put(5, &credit.to_be_bytes(), &[]),
            Self::Yield(credit) => put(6, &credit.to_be_bytes(), &[]),
            Self::End => put(7, &[], &[]),
            Self::Reset => put(8, &[], &[]),
            Self::Ping(stamp) => put(9, &stamp.to_be_bytes(), &[]),
            Self::Pong(stamp) => put(10, &stamp.to_be_bytes(), &[]),
            Self::Drain => put(11, &[], &[]),
            Self::Close => put(12, &[], &[]),
        }
    }
}

/// Why a stream was not connected. None of its data has been passed on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// As by a closed port.
    #[error("{0}")]
    Refused(String),
    /// As by a firewall.
    #[error("{0}")]
    Denied(String),
    /// Another link may do better.
    #[error("{0}")]
    Unable(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Broken {
    #[error("the connection was reset")]
    Reset,
    #[error("the link was lost")]
    LinkLost,
}
