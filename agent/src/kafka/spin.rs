//! Keeps librdkafka from spinning while it waits for a broker.
//!
//! When a partition has records that are due and a request that is unanswered, the broker's thread
//! calls `poll` without a timeout until the answer comes. A backlog for a distant or slow broker
//! then takes a whole core. No setting prevents that, so the program supplies its own `poll`, in
//! which a thread that keeps finding nothing waits a little. Any event still ends the wait at once.

use std::cell::Cell;
use std::ptr;

use libc::{c_int, nfds_t, pollfd, timespec};

/// The most by which one of librdkafka's timers can be late.
const LONGEST_WAIT_MS: c_int = 8;

thread_local! {
    /// What this thread's next call waits for if it has no timeout.
    static WAIT_MS: Cell<c_int> = const { Cell::new(0) };
}

/// # Safety
///
/// As for the C library's `poll`: `descriptors` points to `count` entries.
#[expect(
    unsafe_code,
    reason = "only a C symbol can reach into librdkafka's loop"
)]
#[unsafe(no_mangle)]
unsafe extern "C" fn poll(descriptors: *mut pollfd, count: nfds_t, timeout_ms: c_int) -> c_int {
    let wait_ms = match timeout_ms {
        0 => WAIT_MS.get(),
        _ => timeout_ms,
    };
    let wait = (wait_ms >= 0).then(|| timespec {
        tv_sec: (wait_ms / 1000).into(),
        tv_nsec: (wait_ms % 1000 * 1_000_000).into(),
    });
    let wait = wait.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the caller vouches for the descriptors, and `wait` is null or outlives the call.
    let ready = unsafe { libc::ppoll(descriptors, count, wait, ptr::null()) };
    WAIT_MS.set(match (timeout_ms, ready) {
        (0, 0) => (wait_ms * 2).clamp(1, LONGEST_WAIT_MS),
        _ => 0,
    });
    ready
}
