//! Keeps librdkafka from spinning while it waits for a broker.
//!
//! When a partition has records that are due and a request that is unanswered, the broker's thread
//! calls `poll` without a timeout until the answer comes. A backlog for a distant or slow broker
//! then takes a whole core. No setting prevents that, so the program supplies its own `poll`, in
//! which a broker's thread that keeps finding nothing waits a little. Any event still ends the wait
//! at once, and for every other thread `poll` is as it was.

use std::cell::Cell;
use std::ptr;

use libc::{c_int, nfds_t, pollfd, timespec};

/// The most by which one of librdkafka's timers can be late.
const LONGEST_WAIT_MS: c_int = 8;

thread_local! {
    /// What this thread's next call waits for if it has no timeout.
    static WAIT_MS: Cell<c_int> = const { Cell::new(0) };
    /// librdkafka names a thread before it runs anything on it.
    static SERVES_BROKER: bool = thread_name().starts_with(b"rdk:broker");
}

#[expect(unsafe_code, reason = "std knows only its own threads' names")]
fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name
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
        (0, 0) if SERVES_BROKER.with(|serves| *serves) => (wait_ms * 2).clamp(1, LONGEST_WAIT_MS),
        _ => 0,
    });
    ready
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[expect(unsafe_code, reason = "the function under test is C's")]
    fn only_a_brokers_thread_is_made_to_wait() {
        for (name, expected) in [("rdk:broker1", [1, 2, 4, 8, 8]), ("rdk:main", [0; 5])] {
            let waits = crate::pipeline::spawn(name, || {
                [(); 5].map(|()| {
                    // SAFETY: there are no descriptors.
                    assert_eq!(unsafe { poll(ptr::null_mut(), 0, 0) }, 0);
                    WAIT_MS.get()
                })
            });
            assert_eq!(waits.unwrap().join().unwrap(), expected, "{name}");
        }
    }
}
