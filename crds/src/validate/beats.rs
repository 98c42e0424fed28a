//! The values of a beats input.

use super::Problems;
use super::http::{check_address, check_timeout};
use super::inputs::check_size;
use crate::BeatsInput;
use crate::schema::rules;

pub fn check(beats: &BeatsInput, path: &str, problems: &mut Problems) {
    check_address(beats.address.as_deref(), path, problems);
    let at = format!("{path}.maxFrameSize");
    let size = beats.max_frame_size.as_ref();
    check_size(size, 1 << 10..=1 << 40, rules::RATE, at, problems);
    check_timeout(beats.timeout.as_deref(), path, problems);
}
