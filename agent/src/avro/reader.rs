//! Avro's binary primitives, read without trusting any length.

use spoolship_crds::avro::Size;

use super::Undecodable;

pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Undecodable> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(Undecodable::Truncated)?;
        self.0 = rest;
        Ok(*bytes)
    }

    pub fn long(&mut self) -> Result<i64, Undecodable> {
        let mut zigzag = 0u64;
        for shift in (0..u64::BITS).step_by(7) {
            let [byte] = self.array()?;
            if shift == 63 && byte > 1 {
                break;
            }
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(Undecodable::Invalid("long"))
    }

    pub fn int(&mut self) -> Result<i32, Undecodable> {
        (self.long()?.try_into()).map_err(|_| Undecodable::Invalid("int"))
    }

    pub fn bytes(&mut self, size: Size) -> Result<&'a [u8], Undecodable> {
        let length = match size {
            Size::Fixed(length) => length,
            Size::Any => (self.long()?.try_into()).map_err(|_| Undecodable::Invalid("length"))?,
        };
        self.0.split_off(..length).ok_or(Undecodable::Truncated)
    }

    pub fn text(&mut self) -> Result<&'a str, Undecodable> {
        let text = simdutf8::basic::from_utf8(self.bytes(Size::Any)?);
        text.map_err(|_| Undecodable::Invalid("UTF-8 string"))
    }

    /// A union's branch or an enum's symbol.
    pub fn choice<'c, T>(&mut self, choices: &'c [T]) -> Result<&'c T, Undecodable> {
        let index = usize::try_from(self.long()?).ok();
        let choice = index.and_then(|index| choices.get(index));
        choice.ok_or(Undecodable::Invalid("index of a union or an enum"))
    }

    /// The number of items in the next block of an array or a map. Zero ends it.
    pub fn block(&mut self) -> Result<u64, Undecodable> {
        let count = self.long()?;
        if count < 0 {
            // The block's size in bytes, for readers that skip it.
            self.long()?;
        }
        Ok(count.unsigned_abs())
    }
}
