//! As much of bbolt's file format as it takes to read a snapshot's revision and to move it on.
//!
//! `etcdutl --bump-revision` only adds to the snapshot's own revision, so it would give two restores of one snapshot
//! the same revisions, and older releases lack it. Every etcd goes on from its last compaction if that is later than
//! its last write. So one record both bumps the revision and marks it compacted.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};

const MAGIC_AND_VERSION: u64 = 2 << 32 | 0xED0C_DAED;
/// The length of a page's header, of an element in a page, and of a bucket's header.
const UNIT: usize = 16;
const BRANCH: u64 = 1;
const LEAF: u64 = 2;
const DEEPEST: u32 = 16;
/// Offsets in the two meta pages.
const PAGE_SIZE: usize = 24;
const ROOT: usize = 32;
const FREE_LIST: usize = 48;
const END: usize = 56;
const TRANSACTION: usize = 64;
const CHECKSUM: usize = 72;
const META_LENGTH: usize = 80;

const COMPACTIONS: [&[u8]; 2] = [b"scheduledCompactRev", b"finishedCompactRev"];
const DAMAGED: &str = "it is not a database of etcd's";

/// By key, the flags and the value.
type Entries = BTreeMap<Vec<u8>, (u32, Vec<u8>)>;

fn part(bytes: &[u8], at: usize, length: usize) -> Result<&[u8]> {
    bytes.get(at..).and_then(|rest| rest.get(..length)).context(DAMAGED)
}

fn number(bytes: &[u8], at: usize, length: usize) -> Result<u64> {
    Ok(part(bytes, at, length)?.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
}

fn put(bytes: &mut [u8], at: usize, value: u64) {
    bytes[at..at + 8].copy_from_slice(&value.to_le_bytes());
}

/// FNV-1a.
fn checksum(meta: &[u8]) -> u64 {
    let step = |sum: u64, byte: &u8| (sum ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    meta[UNIT..CHECKSUM].iter().fold(0xcbf2_9ce4_8422_2325, step)
}

/// One leaf page, with no ID and no padding.
fn leaf(entries: &Entries) -> Result<Vec<u8>> {
    let (mut page, mut data) = (vec![0; UNIT], Vec::new());
    put(&mut page, 8, LEAF | u64::from(u16::try_from(entries.len())?) << 16);
    for (index, (key, (flags, value))) in entries.iter().enumerate() {
        page.extend(flags.to_le_bytes());
        for length in [(entries.len() - index) * UNIT + data.len(), key.len(), value.len()] {
            page.extend(u32::try_from(length)?.to_le_bytes());
        }
        data.extend(key.iter().chain(value));
    }
    Ok([page, data].concat())
}

pub struct Database<'a> {
    file: &'a File,
    meta: [u8; META_LENGTH],
    page_size: u64,
    /// The number of pages in use.
    end: u64,
    buckets: Entries,
}

impl<'a> Database<'a> {
    pub fn open(file: &'a File) -> Result<Self> {
        let read = |at| {
            let mut meta = [0; META_LENGTH];
            file.read_exact_at(&mut meta, at).context(DAMAGED)?;
            ensure!(
                number(&meta, UNIT, 8)? == MAGIC_AND_VERSION
                    && number(&meta, CHECKSUM, 8)? == checksum(&meta),
                DAMAGED
            );
            Ok(meta)
        };
        let first = read(0)?;
        let page_size = number(&first, PAGE_SIZE, 4)?;
        let is_later = |second: &[u8; META_LENGTH]| {
            number(second, TRANSACTION, 8).ok() > number(&first, TRANSACTION, 8).ok()
        };
        let meta = read(page_size).ok().filter(is_later).unwrap_or(first);
        let end = number(&meta, END, 8)?;
        ensure!(page_size >= 512 && end.saturating_mul(page_size) <= file.metadata()?.len(), DAMAGED);
        let mut database = Self { file, meta, page_size, end, buckets: Entries::new() };
        database.buckets = database.entries(&database.page(number(&meta, ROOT, 8)?)?, usize::MAX, 0)?;
        Ok(database)
    }

    fn page(&self, id: u64) -> Result<Vec<u8>> {
        ensure!(id < self.end, DAMAGED);
        let mut page = vec![0; UNIT];
        self.file.read_exact_at(&mut page, id * self.page_size)?;
        let count = number(&page, 12, 4)? + 1;
        ensure!(id + count <= self.end, DAMAGED);
        page.resize((count * self.page_size).try_into()?, 0);
        self.file.read_exact_at(&mut page, id * self.page_size)?;
        Ok(page)
    }

    /// Those below the `last` elements of each page.
    fn entries(&self, page: &[u8], last: usize, depth: u32) -> Result<Entries> {
        let (kind, count, mut entries) = (number(page, 8, 2)?, number(page, 10, 2)? as usize, Entries::new());
        ensure!((kind == BRANCH || kind == LEAF) && depth < DEEPEST, DAMAGED);
        for at in (count.saturating_sub(last)..count).map(|index| UNIT * (index + 1)) {
            if kind == BRANCH {
                entries.extend(self.entries(&self.page(number(page, at + 8, 8)?)?, last, depth + 1)?);
                continue;
            }
            let field = |index: usize| number(page, at + 4 * index, 4).map(|field| field as usize);
            let key = part(page, at + field(1)?, field(2)?)?;
            let value = part(page, at + field(1)? + key.len(), field(3)?)?;
            entries.insert(key.into(), (field(0)? as u32, value.into()));
        }
        Ok(entries)
    }

    fn bucket(&self, name: &[u8], last: usize) -> Result<Entries> {
        let (_, bucket) = self.buckets.get(name).context(DAMAGED)?;
        match number(bucket, 0, 8)? {
            // A small one has its page right after its header.
            0 => self.entries(bucket.get(UNIT..).context(DAMAGED)?, last, 0),
            id => self.entries(&self.page(id)?, last, 0),
        }
    }

    pub fn revision(&self) -> Result<u64> {
        let (writes, meta) = (self.bucket(b"key", 1)?, self.bucket(b"meta", usize::MAX)?);
        let compactions = COMPACTIONS.iter().filter_map(|key| Some(&meta.get(*key)?.1));
        let revisions = writes.keys().chain(compactions).filter_map(|revision| revision.first_chunk());
        revisions.map(|main| u64::from_be_bytes(*main)).max().context("it holds no data")
    }

    /// Adds a new root page, in which etcd has compacted up to `revision`. The file ends after that page.
    pub fn compact_to(mut self, revision: u64) -> Result<()> {
        ensure!(i64::try_from(revision).is_ok(), "etcd cannot count to revision {revision}");
        let mut meta = self.bucket(b"meta", usize::MAX)?;
        meta.extend(
            COMPACTIONS.map(|key| (key.into(), (0, [&revision.to_be_bytes()[..], b"_", &[0; 8]].concat()))),
        );
        self.buckets.get_mut(&b"meta"[..]).context(DAMAGED)?.1 = [vec![0; UNIT], leaf(&meta)?].concat();
        let mut root = leaf(&self.buckets)?;
        let count = (root.len() as u64).div_ceil(self.page_size);
        put(&mut root, 0, self.end);
        root[12..UNIT].copy_from_slice(&u32::try_from(count - 1)?.to_le_bytes());
        self.file.set_len(self.end * self.page_size)?;
        self.file.write_all_at(&root, self.end * self.page_size)?;
        self.file.set_len((self.end + count) * self.page_size)?;

        put(&mut self.meta, ROOT, self.end);
        put(&mut self.meta, END, self.end + count);
        // With no list of free pages, as is usual for etcd, bbolt finds them when it opens the file.
        put(&mut self.meta, FREE_LIST, u64::MAX);
        let sum = checksum(&self.meta);
        put(&mut self.meta, CHECKSUM, sum);
        for id in 0..2 {
            put(&mut self.meta, 0, id);
            self.file.write_all_at(&self.meta, id * self.page_size)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One write, at revision 7, and no compaction. The tenants' tests have etcd itself read what is written here.
    fn small() -> Vec<u8> {
        let inline = |entries| (1, [vec![0; UNIT], leaf(&entries).unwrap()].concat());
        let write = ([&7u64.to_be_bytes()[..], b"_", &[0; 8]].concat(), (0, Vec::new()));
        let buckets = [(b"key".to_vec(), inline([write].into())), (b"meta".to_vec(), inline(Entries::new()))];
        let mut bytes = vec![0; 1024];
        for (at, value) in [(UNIT, MAGIC_AND_VERSION), (PAGE_SIZE, 512), (ROOT, 2), (END, 3)] {
            put(&mut bytes, at, value);
        }
        let sum = checksum(&bytes);
        put(&mut bytes, CHECKSUM, sum);
        bytes.extend(leaf(&buckets.into()).unwrap());
        bytes.resize(1536, 0);
        bytes
    }

    #[test]
    fn it_reads_its_own_compactions_and_no_damage_makes_it_panic() {
        let path = std::env::temp_dir().join(format!("holdfast-bolt-{}", std::process::id()));
        let file = File::options().read(true).write(true).create_new(true).open(&path).unwrap();
        std::fs::remove_file(path).unwrap();
        let revisions = |bytes: &[u8]| -> Result<Vec<u64>> {
            file.set_len(0).and_then(|()| file.write_all_at(bytes, 0))?;
            let mut seen = vec![Database::open(&file)?.revision()?];
            for revision in [1 << 40, 1 << 60] {
                Database::open(&file)?.compact_to(revision)?;
                seen.push(Database::open(&file)?.revision()?);
            }
            Ok(seen)
        };
        let whole = small();
        assert_eq!(revisions(&whole).unwrap(), [7, 1 << 40, 1 << 60]);
        for at in 0..whole.len() {
            assert!(revisions(&whole[..at]).is_err());
            let mut damaged = whole.clone();
            damaged[at] ^= 0xff;
            assert!(revisions(&damaged).is_err() || !(UNIT..META_LENGTH).contains(&at));
        }
    }
}
