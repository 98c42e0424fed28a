//! Little-endian integers, varints and length-prefixed bytes.

use crate::mark::{Loss, Losses, Mark, Tail};

pub(crate) trait Put {
    fn put_varint(&mut self, value: u64);
    fn put_signed(&mut self, value: i64);
    fn put_bytes(&mut self, bytes: &[u8]);
    fn put_mark(&mut self, mark: Mark);
    fn put_tail(&mut self, tail: Tail);
    fn put_loss(&mut self, reason: &str, loss: Loss);
    fn put_losses(&mut self, losses: &Losses);
}

impl Put for Vec<u8> {
    #[inline]
    fn put_varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.push(value as u8);
    }

    #[inline]
    fn put_signed(&mut self, value: i64) {
        self.put_varint(((value << 1) ^ (value >> 63)) as u64);
    }

    #[inline]
    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_varint(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }

    fn put_mark(&mut self, mark: Mark) {
        self.put_varint(mark.sequence);
        self.put_varint(mark.bytes);
    }

    fn put_tail(&mut self, tail: Tail) {
        self.put_varint(tail.segment);
        self.put_varint(tail.offset);
        self.put_mark(tail.mark);
    }

    fn put_loss(&mut self, reason: &str, loss: Loss) {
        self.put_bytes(reason.as_bytes());
        self.put_varint(loss.events);
        self.put_varint(loss.bytes);
    }

    fn put_losses(&mut self, losses: &Losses) {
        self.put_varint(losses.len() as u64);
        for (reason, loss) in losses {
            self.put_loss(reason, *loss);
        }
    }
}

/// Takes values from the front of a slice; `None` means that the bytes are malformed.
#[derive(Clone)]
pub(crate) struct Take<'a>(pub &'a [u8]);

impl<'a> Take<'a> {
    #[inline]
    pub fn slice(&mut self, len: u64) -> Option<&'a [u8]> {
        let (head, rest) = self.0.split_at_checked(usize::try_from(len).ok()?)?;
        self.0 = rest;
        Some(head)
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.slice(N as u64)?.try_into().ok()
    }

    #[inline]
    pub fn u8(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    #[inline]
    pub fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.u8()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    #[inline]
    pub fn signed(&mut self) -> Option<i64> {
        let value = self.varint()?;
        Some((value >> 1) as i64 ^ -((value & 1) as i64))
    }

    #[inline]
    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.varint()?;
        self.slice(len)
    }

    pub fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }

    pub fn mark(&mut self) -> Option<Mark> {
        Some(Mark {
            sequence: self.varint()?,
            bytes: self.varint()?,
        })
    }

    pub fn tail(&mut self) -> Option<Tail> {
        Some(Tail {
            segment: self.varint()?,
            offset: self.varint()?,
            mark: self.mark()?,
        })
    }

    pub fn loss(&mut self) -> Option<(String, Loss)> {
        let reason = self.text()?.to_owned();
        let (events, bytes) = (self.varint()?, self.varint()?);
        Some((reason, Loss { events, bytes }))
    }

    /// A count, then that many items.
    pub fn list<T, C: FromIterator<T>>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<C> {
        (0..self.varint()?).map(|_| item(self)).collect()
    }
}
