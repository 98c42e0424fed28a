//! The values of an http input.

use std::net::IpAddr;
use std::time::Duration;

use super::Problems;
use super::inputs::check_size;
use crate::schema::{formats, rules};
use crate::{HttpInput, parse_duration};

pub fn check(http: &HttpInput, path: &str, problems: &mut Problems) {
    check_address(http.address.as_deref(), path, problems);
    let (size, at) = (http.max_body_size.as_ref(), format!("{path}.maxBodySize"));
    check_size(size, 1 << 10..=64 << 20, rules::BODY_SIZE, at, problems);
    check_timeout(http.timeout.as_deref(), path, problems);
}

pub fn check_timeout(timeout: Option<&str>, path: &str, problems: &mut Problems) {
    let timeouts = Duration::from_secs(1)..=Duration::from_secs(3600);
    if let Some(timeout) = timeout
        && !parse_duration(timeout).is_ok_and(|timeout| timeouts.contains(&timeout))
    {
        problems.add(format!("{path}.timeout"), rules::SEND_TIMEOUT.message);
    }
}

/// The format lets through some text that is no address.
pub fn check_address(address: Option<&str>, owner: &str, problems: &mut Problems) {
    if address.is_some_and(|address| address.parse::<IpAddr>().is_err()) {
        problems.add(format!("{owner}.address"), formats::NOT_AN_ADDRESS);
    }
}
