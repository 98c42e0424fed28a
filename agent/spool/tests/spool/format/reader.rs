//! A reader of version 1 that follows `docs/spool-format.md`, and uses nothing of the spool crate.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub type Files = BTreeMap<String, Vec<u8>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub id: (u64, u64),
    pub commit_time: i64,
    pub source: Vec<u8>,
    pub flags: u64,
    pub time: i64,
    pub attributes: Vec<u8>,
    pub text: Vec<u8>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Contents {
    pub backlogs: BTreeMap<String, Vec<Event>>,
    pub positions: BTreeMap<Vec<u8>, Vec<u8>>,
    pub losses: BTreeMap<String, (u64, u64)>,
}

struct Input<'a>(&'a [u8]);

impl Input<'_> {
    fn take(&mut self, len: u64) -> Vec<u8> {
        self.0.split_off(..len as usize).unwrap().to_vec()
    }

    fn varint(&mut self) -> u64 {
        match u64::from(self.take(1)[0]) {
            byte @ ..128 => byte,
            byte => byte - 128 + (self.varint() << 7),
        }
    }

    fn signed(&mut self) -> i64 {
        let n = self.varint();
        (if n & 1 == 0 { n / 2 } else { !(n / 2) }) as i64
    }

    fn bytes(&mut self) -> Vec<u8> {
        let len = self.varint();
        self.take(len)
    }

    fn sequence_of_mark(&mut self) -> u64 {
        (self.varint(), self.varint()).0
    }

    /// Its segment and offset.
    fn tail(&mut self) -> (u64, usize) {
        let place = (self.varint(), self.varint() as usize);
        self.sequence_of_mark();
        place
    }

    fn loss(&mut self, into: &mut Contents) {
        let reason = String::from_utf8(self.bytes()).unwrap();
        let total = into.losses.entry(reason).or_default();
        *total = (total.0 + self.varint(), total.1 + self.varint());
    }
}

fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(bytes[at..at + 8].try_into().unwrap())
}

pub fn u32_at(bytes: &[u8], at: usize) -> usize {
    u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap()) as usize
}

/// An empty record is a zero tail and empty lists.
fn record<'a>(files: &'a Files, name: &str) -> Input<'a> {
    let valid = |copy: &str| {
        let file = files.get(&format!("{name}.{copy}"))?;
        let record = file.get(..56 + u64_at(file.get(..56)?, 48) as usize)?;
        let good = file.starts_with(b"SPOOLREC") && u64_at(file, 8) == xxh3_64(&record[16..]);
        (good && file[16..18] == [1, 0]).then(|| (u64_at(file, 40), &record[56..]))
    };
    Input(valid("a").max(valid("b")).map_or(&[0; 8], |(_, body)| body))
}

fn seal(files: &Files) -> Option<(u64, usize)> {
    let file = files.get("seal").filter(|file| file.len() == 96)?;
    let good = file.starts_with(b"SPOOLEND") && u64_at(file, 8) == xxh3_64(&file[16..]);
    good.then(|| Input(&file[32..]).tail())
}

struct Frame<'a> {
    start: usize,
    end: usize,
    header: &'a [u8],
    /// `None` unless the frame is good.
    payload: Option<&'a [u8]>,
}

impl Frame<'_> {
    fn section(&self, at: usize, skip: usize) -> Vec<u8> {
        let stored = &self.payload.unwrap()[skip..][..u32_at(self.header, at)];
        match u32_at(self.header, at + 4) {
            0 => Vec::new(),
            raw_len => zstd::bulk::decompress(stored, raw_len).unwrap(),
        }
    }

    fn events(&self) -> Vec<Event> {
        let raw = self.section(56, 0);
        if raw.is_empty() {
            return Vec::new();
        }
        let mut input = Input(&raw);
        let sources: Vec<_> = (0..input.varint()).map(|_| input.bytes()).collect();
        let heads = input.bytes();
        let (mut heads, mut time) = (Input(&heads), 0i64);
        let event = |sequence| {
            let (source, flags) = (sources[heads.varint() as usize].clone(), heads.varint());
            time = time.wrapping_add(heads.signed());
            Event {
                id: (u64_at(self.header, 8), sequence),
                commit_time: u64_at(self.header, 32) as i64,
                text: input.take(heads.varint()),
                attributes: heads.bytes(),
                source,
                flags,
                time,
            }
        };
        let sequences = (u64_at(self.header, 16)..).take(u32_at(self.header, 48));
        sequences.map(event).collect()
    }

    fn apply_updates(&self, to: &mut Contents) {
        let raw = self.section(64, u32_at(self.header, 56));
        let mut input = Input(&raw);
        while !input.0.is_empty() {
            match input.take(1)[0] {
                1 => drop(to.positions.insert(input.bytes(), input.bytes())),
                2 => drop(to.positions.remove(&input.bytes())),
                3 => input.loss(to),
                other => panic!("operation {other}"),
            }
        }
    }
}

struct Segment<'a> {
    number: u64,
    first_sequence: u64,
    salt: u64,
    /// `None` if the header is damaged.
    predecessor: Option<(u64, usize)>,
    file: &'a [u8],
}

impl<'a> Segment<'a> {
    fn new(name: &str, file: &'a [u8]) -> Option<Self> {
        let fields = name.strip_suffix(".seg")?.split('-');
        let fields: Vec<_> = (fields.map(|f| u64::from_str_radix(f, 16).unwrap())).collect();
        let valid = file.len() >= 88
            && file.starts_with(b"SPOOLSEG\x01\x00")
            && u64_at(file, 80) == xxh3_64(&file[..80])
            && fields == [32, 48, 40].map(|at| u64_at(file, at));
        (valid || file.len() > 88).then(|| Self {
            number: fields[0],
            first_sequence: fields[1],
            salt: fields[2],
            predecessor: valid.then(|| (u64_at(file, 64), u64_at(file, 72) as usize)),
            file,
        })
    }

    fn frames(&self) -> Vec<Frame<'a>> {
        let (mut frames, mut start) = (Vec::new(), 88);
        while let Some(header) = self.file.get(start..start + 88) {
            let seed = self.salt ^ start as u64;
            if !header.starts_with(b"\xF7SPF\x01\x01")
                || u64_at(header, 80) != xxh3_64_with_seed(&header[..80], seed)
            {
                start += 1;
                continue;
            }
            let end = start + 88 + u32_at(header, 56) + u32_at(header, 64);
            let payload = self.file.get(start + 88..end);
            frames.push(Frame {
                start,
                end,
                header,
                payload: payload.filter(|payload| xxh3_64(payload) == u64_at(header, 72)),
            });
            start = end;
        }
        frames
    }

    fn end(&self, later: &[Self], sealed: (u64, usize)) -> usize {
        if !later.is_empty() || sealed.0 > self.number {
            return match later.iter().find_map(|segment| segment.predecessor) {
                Some((number, end)) if number == self.number => end,
                Some((number, _)) if number < self.number => 0,
                _ => self.file.len(),
            };
        }
        let frames = self.frames();
        let synced = frames.iter().map(|frame| u64_at(frame.header, 40) as usize);
        let durable = synced.fold(sealed.max((self.number, 88)).1, usize::max);
        let (mut end, mut next) = (durable, durable);
        for frame in frames.iter().filter(|frame| frame.start >= durable) {
            if frame.start != next || frame.payload.is_none() {
                break;
            }
            next = frame.end;
            if frame.header[6] & 1 == 1 {
                end = next;
            }
        }
        end
    }
}

pub fn read(files: &Files) -> Contents {
    let mut contents = Contents::default();
    let (mut checkpoint, mut state) = (record(files, "checkpoint"), record(files, "state"));
    let covered = checkpoint.tail();
    let sealed = state
        .tail()
        .max(covered)
        .max(seal(files).unwrap_or_default());
    for record in [&mut checkpoint, &mut state] {
        (0..record.varint()).for_each(|_| record.loss(&mut contents));
    }
    let positions = (0..checkpoint.varint()).map(|_| (checkpoint.bytes(), checkpoint.bytes()));
    contents.positions = positions.collect();

    let segments = files.iter().filter_map(|(n, file)| Segment::new(n, file));
    let segments: Vec<_> = segments.collect();
    let mut events = Vec::new();
    for (index, segment) in segments.iter().enumerate() {
        let later = &segments[index + 1..];
        let end = segment.end(later, sealed);
        let limit = later.first().map_or(u64::MAX, |next| next.first_sequence);
        for frame in segment.frames() {
            let last = u64_at(frame.header, 16) + u32_at(frame.header, 48) as u64;
            if frame.payload.is_some() && frame.end <= end && last <= limit {
                events.extend(frame.events());
                if (segment.number, frame.start) >= covered {
                    frame.apply_updates(&mut contents);
                }
            }
        }
    }
    contents.backlogs = backlogs(state, events);
    contents
}

/// `state` stands at its cursors.
fn backlogs(mut state: Input<'_>, mut events: Vec<Event>) -> BTreeMap<String, Vec<Event>> {
    let mut cursors = Vec::new();
    for _ in 0..state.varint() {
        let name = String::from_utf8(state.bytes()).unwrap();
        cursors.push((name, state.sequence_of_mark()));
        if state.take(1)[0] & 1 == 1 {
            state.signed();
            state.sequence_of_mark();
        }
    }
    for _ in 0..state.varint() {
        let hole = state.sequence_of_mark()..state.sequence_of_mark();
        events.retain(|event| !hole.contains(&event.id.1));
    }
    let from = |cursor| events.iter().filter(move |e| e.id.1 >= cursor).cloned();
    (cursors
        .into_iter()
        .map(|(name, c)| (name, from(c).collect())))
    .collect()
}
