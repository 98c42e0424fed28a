//! A connection's stream, shared by its reader and its answerer, which are one task.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::input::listener::Stream;

pub struct Wire(RefCell<Box<dyn Stream>>);

impl Wire {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self(RefCell::new(stream))
    }

    /// `None` once the sender has gone. Takes nothing if it is cancelled.
    pub async fn read(&self, bytes: &mut [u8]) -> Option<usize> {
        let mut bytes = ReadBuf::new(bytes);
        let read = poll_fn(|cx| Pin::new(&mut *self.0.borrow_mut()).poll_read(cx, &mut bytes));
        read.await.ok()?;
        Some(bytes.filled().len()).filter(|count| *count > 0)
    }

    pub async fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match poll_fn(|cx| Pin::new(&mut *self.0.borrow_mut()).poll_write(cx, bytes)).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                count => bytes = &bytes[count..],
            }
        }
        poll_fn(|cx| Pin::new(&mut *self.0.borrow_mut()).poll_flush(cx)).await
    }

    /// Ends when the sender has closed its side too.
    pub async fn close(&self) {
        let closing = poll_fn(|cx| Pin::new(&mut *self.0.borrow_mut()).poll_shutdown(cx));
        if closing.await.is_ok() {
            let mut unwanted = vec![0; 4 << 10];
            while self.read(&mut unwanted).await.is_some() {}
        }
    }
}
