//! Sets up glibc's allocator, so that resident memory follows what the agent holds.
//!
//! By default each thread has an arena that keeps its own peak, and new threads, such as those of a
//! replaced Kafka client, spread over ever more arenas. Memory then rises with each outage.

use std::time::Duration;

const TRIM_INTERVAL: Duration = Duration::from_secs(5);

/// Must come before the second thread.
pub fn configure() {
    #[cfg(target_env = "gnu")]
    glibc::configure();
}

/// Gives free pages back to the system, seldom enough that faulting them in again costs little.
pub async fn keep_trimmed() {
    loop {
        tokio::time::sleep(TRIM_INTERVAL).await;
        #[cfg(target_env = "gnu")]
        glibc::trim();
    }
}

#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "the allocator has only a C interface")]
mod glibc {
    use libc::{M_ARENA_MAX, M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, c_int};

    /// Above a usual batch, which would be faulted in anew each time. Below librdkafka's buffer for
    /// compressing a full request, most of which stays untouched and is free in a new mapping.
    const OWN_MAPPING_BYTES: c_int = 768 << 10;
    /// How much may lie free at the heap's end between trims.
    const SPARE_BYTES: c_int = 4 << 20;

    pub fn configure() {
        for (setting, value) in [
            (M_ARENA_MAX, 1),
            (M_MMAP_THRESHOLD, OWN_MAPPING_BYTES),
            (M_TRIM_THRESHOLD, SPARE_BYTES),
        ] {
            // SAFETY: it takes no pointer, and no other thread is allocating yet.
            unsafe { libc::mallopt(setting, value) };
        }
    }

    pub fn trim() {
        // SAFETY: it takes the allocator's lock, and touches only what is free.
        unsafe { libc::malloc_trim(0) };
    }
}
