//! Reads a record's headers as bytes. The rdkafka crate's own way panics on a name that is not
//! UTF-8, so that one record would end the agent at every start.

use std::ffi::CStr;
use std::{ptr, slice};

use rdkafka::bindings::{rd_kafka_header_get_all, rd_kafka_message_headers};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as FOUND;

#[expect(unsafe_code, reason = "the crate has no safe way that does not panic")]
pub fn of<'a>(
    message: &'a BorrowedMessage<'_>,
) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> {
    let mut list = ptr::null_mut();
    // SAFETY: the message is alive, and owns the list.
    let has_list = unsafe { rd_kafka_message_headers(message.ptr(), &mut list) } == FOUND;
    (0..).take_while(move |_| has_list).map_while(move |index| {
        let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
        // SAFETY: the list stays unchanged while the message is borrowed. For a header that it has,
        // it gives a name that ends in NUL, and a value that is null or has `size` bytes.
        unsafe {
            let found = rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut size);
            (found == FOUND).then(|| {
                let value = (!value.is_null()).then(|| slice::from_raw_parts(value.cast(), size));
                (CStr::from_ptr(name).to_bytes(), value)
            })
        }
    })
}
