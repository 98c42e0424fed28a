//! Schemas by id. Records choose the ids, so both the cache and the rate of lookups are bounded.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use spoolship_crds::SchemaRegistry;
use spoolship_crds::avro::Schema;

use super::registry::{Error, Fetched, Registry};
use super::{DecodeError, Undecodable};
use crate::monitoring::lock;
use crate::output::{Failure, Fault};

const MAX_SCHEMAS: usize = 1000;
const MAX_SCHEMA_BYTES: usize = 4 << 20;
const MAX_REFUSALS: usize = 1000;
const MAX_REASON_BYTES: usize = 300;
const LOOKUP_GAP: Duration = Duration::from_millis(20);
/// Short, since one node of a registry may not yet know what another has just registered.
const UNKNOWN_LASTS: Duration = Duration::from_secs(2);
const UNUSABLE_LASTS: Duration = Duration::from_secs(60);
const FAILURE_LASTS: Duration = Duration::from_secs(1);

pub struct Catalog {
    /// Never held during a request, so that known ids are decoded throughout an outage.
    cache: Mutex<Cache>,
    lookups: Mutex<Lookups>,
}

#[derive(Default)]
struct Cache {
    schemas: HashMap<u32, Arc<Schema>>,
    /// The ids and their sizes, oldest first.
    order: VecDeque<(u32, usize)>,
    size_bytes: usize,
    /// Apart from the schemas, so that a flood of bad ids pushes none of those out.
    refusals: HashMap<u32, (DecodeError, Instant)>,
}

struct Lookups {
    registry: Registry,
    next_at: Instant,
    /// Shared with the threads that waited, each of which would else wait for its own timeout.
    outage: Option<(Failure, Instant)>,
}

impl Catalog {
    pub fn new(spec: &SchemaRegistry) -> Self {
        Self {
            cache: Mutex::default(),
            lookups: Mutex::new(Lookups {
                registry: Registry::new(spec),
                next_at: Instant::now(),
                outage: None,
            }),
        }
    }

    pub fn schema(&self, id: u32) -> Result<Arc<Schema>, DecodeError> {
        if let Some(known) = lock(&self.cache).get(id) {
            return known;
        }
        let mut lookups = lock(&self.lookups);
        if let Some(known) = lock(&self.cache).get(id) {
            return known;
        }
        let (error, lasts): (DecodeError, _) = match lookups.fetch(id) {
            Ok(fetched) => return Ok(lock(&self.cache).keep(id, fetched)),
            Err(Error::Absent) => (Undecodable::UnknownId(id).into(), UNKNOWN_LASTS),
            Err(Error::Unusable(why)) => {
                let why = &why[..why.floor_char_boundary(MAX_REASON_BYTES)];
                (Undecodable::Unusable(id, why.into()).into(), UNUSABLE_LASTS)
            }
            Err(Error::Failed(failure)) => (failure.into(), FAILURE_LASTS),
        };
        lock(&self.cache).refuse(id, error.clone(), lasts);
        Err(error)
    }
}

impl Lookups {
    fn fetch(&mut self, id: u32) -> Result<Fetched, Error> {
        if i32::try_from(id).is_err() {
            // Ids are signed, and a registry answers a larger one with a 404 that has no code.
            return Err(Error::Absent);
        }
        if let Some((failure, at)) = &self.outage
            && at.elapsed() < FAILURE_LASTS
        {
            return Err(failure.clone().into());
        }
        thread::sleep(self.next_at.saturating_duration_since(Instant::now()));
        let fetched = self.registry.by_id(id);
        self.next_at = Instant::now() + LOOKUP_GAP;
        if let Err(Error::Failed(failure)) = &fetched
            && matches!(
                failure.fault,
                Fault::Connection | Fault::Timeout | Fault::Throttled
            )
        {
            self.outage = Some((failure.clone(), Instant::now()));
        }
        fetched
    }
}

impl Cache {
    fn get(&self, id: u32) -> Option<Result<Arc<Schema>, DecodeError>> {
        if let Some(schema) = self.schemas.get(&id) {
            return Some(Ok(schema.clone()));
        }
        let (error, until) = self.refusals.get(&id)?;
        (Instant::now() < *until).then(|| Err(error.clone()))
    }

    fn keep(&mut self, id: u32, Fetched { schema, size_bytes }: Fetched) -> Arc<Schema> {
        self.size_bytes += size_bytes;
        while (self.order.len() >= MAX_SCHEMAS || self.size_bytes > MAX_SCHEMA_BYTES)
            && let Some((oldest, size_bytes)) = self.order.pop_front()
        {
            self.schemas.remove(&oldest);
            self.size_bytes -= size_bytes;
        }
        let schema = Arc::new(schema);
        self.order.push_back((id, size_bytes));
        self.schemas.insert(id, schema.clone());
        schema
    }

    fn refuse(&mut self, id: u32, error: DecodeError, lasts: Duration) {
        if self.refusals.len() >= MAX_REFUSALS {
            self.refusals.clear();
        }
        self.refusals.insert(id, (error, Instant::now() + lasts));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_is_bounded_and_bad_ids_push_no_schema_out() {
        let mut cache = Cache::default();
        let fetched = |size_bytes| Fetched {
            schema: Schema::parse(r#""int""#, &[]).expect("a schema"),
            size_bytes,
        };
        for id in 0..3000 {
            cache.keep(id, fetched(10));
        }
        for id in 3000..9000 {
            cache.refuse(id, Undecodable::UnknownId(id).into(), UNUSABLE_LASTS);
        }
        assert_eq!(cache.schemas.len(), MAX_SCHEMAS);
        assert!(cache.refusals.len() <= MAX_REFUSALS);
        assert!(matches!(cache.get(2999), Some(Ok(_))) && cache.get(0).is_none());
        assert!(matches!(cache.get(8999), Some(Err(_))));
        for id in 10_000..10_010 {
            cache.keep(id, fetched(1 << 20));
        }
        assert_eq!(cache.schemas.len(), 4);
    }
}
