//! The sandbox image, so that a machine needs no registry for it. Its one program ignores SIGCHLD, which makes
//! the kernel reap whatever a shared PID namespace leaves to it, and sleeps for ever.

use std::path::Path;

use anyhow::{Result, bail};
use holdfast_fence::image::Layer;

pub const IMAGE: &str = "holdfast.invalid/pause:1";

#[rustfmt::skip]
const X86_64: &[u8] = &[
    0x6a, 0, 0x6a, 0, 0x6a, 0, 0x6a, 1, // push an action whose handler is SIG_IGN
    0x48, 0x89, 0xe6,                   // mov rsi, rsp
    0xbf, 17, 0, 0, 0,                  // mov edi, SIGCHLD
    0x31, 0xd2,                         // xor edx, edx
    0x41, 0xba, 8, 0, 0, 0,             // mov r10d, 8
    0xb8, 13, 0, 0, 0, 0x0f, 0x05,      // rt_sigaction
    0xb8, 34, 0, 0, 0, 0x0f, 0x05,      // pause
    0xeb, 0xf7,                         // and again
];

#[rustfmt::skip]
const AARCH64: &[u32] = &[
    0xd280_0029, 0xa9bf_7fff, 0xa9bf_7fe9,              // push an action whose handler is SIG_IGN
    0xd280_0220, 0x9100_03e1, 0xd280_0002, 0xd280_0103, // SIGCHLD, sp, 0, 8
    0xd280_10c8, 0xd400_0001,                           // rt_sigaction
    0xd280_0000, 0xd280_0001, 0xd280_0003,              // no descriptors and no mask
    0xd280_0928, 0xd400_0001,                           // ppoll
    0x17ff_fffb,                                        // and again
];

/// An ELF file of one segment.
fn program(architecture: &str) -> Result<Vec<u8>> {
    let (machine, code) = match architecture {
        "x86_64" => (62, X86_64.to_vec()),
        "aarch64" => (183, AARCH64.iter().flat_map(|word| word.to_le_bytes()).collect()),
        other => bail!("a guest cannot run on {other}"),
    };
    let (base, size) = (0x40_0000, 120 + code.len() as u64);
    let header = [
        (2, 2),
        (machine, 2),
        (1, 4),
        (base + 120, 8),
        (64, 8),
        (0, 8),
        (0, 4),
        (64, 2),
        (56, 2),
        (1, 2),
        (0, 6),
    ];
    let segment = [(1, 4), (5, 4), (0, 8), (base, 8), (base, 8), (size, 8), (size, 8), (0x1_0000, 8)];
    let fields = header
        .into_iter()
        .chain(segment)
        .flat_map(|(value, bytes): (u64, usize)| value.to_le_bytes().into_iter().take(bytes));
    Ok(b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".iter().copied().chain(fields).chain(code).collect())
}

pub fn write_image(path: &Path) -> Result<()> {
    let mut layer = Layer::default();
    layer.file("pause", 0o755, &program(std::env::consts::ARCH)?)?;
    layer.write_image(path, &[IMAGE], &[], &["/pause"])
}
