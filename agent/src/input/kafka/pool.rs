//! The threads that decode. A partition has one chunk here at a time, which keeps it in order.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;

use spoolship_crds::KafkaInput;

use super::chunk::Chunk;
use super::client::Name;
use super::decode::{Decoded, Decoder, Format};
use crate::error::Error;
use crate::input::service::Surroundings;
use crate::monitoring::lock;
use crate::pipeline::spawn;

/// With two, a thread that waits for a schema registry does not stop every partition.
const LEAST_THREADS: usize = 2;
const MOST_THREADS: usize = 4;
const PARCEL_BYTES: usize = 256 << 10;

/// Says whose work it is. A partition that is rewound or given up no longer honours its lease.
#[derive(Clone)]
pub struct Claim {
    pub name: Name,
    pub lease: u64,
}

pub struct Pool {
    jobs: Sender<(Claim, Chunk)>,
    results: Receiver<(Claim, usize, Decoded)>,
    held_bytes: usize,
}

fn cannot_start(error: impl ToString) -> Error {
    Error::system("start a decoder")(std::io::Error::other(error.to_string()))
}

impl Pool {
    /// The calling thread is woken for each result. The threads end with the pool.
    pub fn start(spec: &KafkaInput, surroundings: &Surroundings) -> Result<Self, Error> {
        let (jobs, queue) = mpsc::channel::<(Claim, Chunk)>();
        let (queue, (done, results)) = (Arc::new(Mutex::new(queue)), mpsc::channel());
        // Several parcels fit in the input's limit, so that the outputs are never left waiting.
        let parcel_bytes = PARCEL_BYTES.min(surroundings.inlet.limit_bytes() / 4);
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let format = Format::of(spec).map_err(cannot_start)?;
        for _ in 0..cores.clamp(LEAST_THREADS, MOST_THREADS) {
            let input = &surroundings.status().name;
            let mut decoder =
                Decoder::new(format.clone(), input, parcel_bytes).map_err(cannot_start)?;
            let (queue, done, owner) = (queue.clone(), done.clone(), thread::current());
            let next_job = move || lock(&queue).recv();
            spawn("kafka-decode", move || {
                while let Ok((claim, chunk)) = next_job() {
                    let decoded = decoder.decode(&claim.name, &chunk);
                    let _ = done.send((claim, chunk.size_bytes(), decoded));
                    owner.unpark();
                }
            })?;
        }
        Ok(Self {
            jobs,
            results,
            held_bytes: 0,
        })
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn give(&mut self, claim: Claim, chunk: Chunk) {
        self.held_bytes += chunk.size_bytes();
        // The threads outlive the sender.
        let _ = self.jobs.send((claim, chunk));
    }

    pub fn take(&mut self) -> Option<(Claim, Decoded)> {
        let (claim, bytes, decoded) = self.results.try_recv().ok()?;
        self.held_bytes -= bytes;
        Some((claim, decoded))
    }
}
