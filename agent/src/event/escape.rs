//! Writes JSON strings a block at a time. The bytes are those that serde_json gives.

const BLOCK: usize = 32;

/// A block and what follows it, so that a whole block can be copied from any place in the first.
type Window = [u8; 2 * BLOCK];

/// For each byte up to the backslash: its escape, padding, and last the escape's length.
const ESCAPES: [[u8; 8]; b'\\' as usize + 1] = {
    let mut escapes = [[0; 8]; _];
    let mut byte = 0;
    while byte < escapes.len() {
        escapes[byte] = escape(byte as u8);
        byte += 1;
    }
    escapes
};

const fn escape(byte: u8) -> [u8; 8] {
    let letter = match byte {
        b'"' | b'\\' => byte,
        0x08 => b'b',
        0x0c => b'f',
        b'\n' => b'n',
        b'\r' => b'r',
        b'\t' => b't',
        _ => {
            let (high, low) = (b'0' + byte / 16, b"0123456789abcdef"[byte as usize % 16]);
            return [b'\\', b'u', b'0', b'0', high, low, 0, 6];
        }
    };
    [b'\\', letter, 0, 0, 0, 0, 0, 2]
}

pub fn write_text(out: &mut Vec<u8>, text: &str) {
    out.push(b'"');
    let mut rest = text.as_bytes();
    while let Some(window) = rest.first_chunk() {
        write_block(out, window, BLOCK);
        rest = &rest[BLOCK..];
    }
    let mut padded = [b' '; 3 * BLOCK];
    padded[..rest.len()].copy_from_slice(rest);
    let windows = padded.array_windows().step_by(BLOCK);
    for (window, block) in windows.zip(rest.chunks(BLOCK)) {
        write_block(out, window, block.len());
    }
    out.push(b'"');
}

/// Writes the window's first `len` bytes. The rest of its block must need no escape.
#[inline(always)]
fn write_block(out: &mut Vec<u8>, window: &Window, len: usize) {
    let (mut specials, mut start) = (specials(window), 0);
    while specials != 0 {
        let at = specials.trailing_zeros() as usize;
        put_front(out, &window[start..][..BLOCK], at - start);
        let escape = &ESCAPES[usize::from(window[at])];
        put_front(out, escape, usize::from(escape[7]));
        (specials, start) = (specials & (specials - 1), at + 1);
    }
    put_front(out, &window[start..][..BLOCK], len - start);
}

/// Copying a fixed size and taking some back is quicker than copying a varying size.
#[inline(always)]
fn put_front(out: &mut Vec<u8>, bytes: &[u8], len: usize) {
    let end = out.len() + len;
    out.extend_from_slice(bytes);
    out.truncate(end);
}

/// A bit for each byte of the block that needs an escape. The compiler vectorizes the comparisons.
#[inline(always)]
fn specials(window: &Window) -> u32 {
    /// Multiplying by it moves the lowest bit of each byte into the highest byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let mut flags = [0; BLOCK];
    for (flag, &byte) in flags.iter_mut().zip(window) {
        *flag = u8::from((byte < b' ') | (byte == b'"') | (byte == b'\\'));
    }
    let mut bits = 0;
    for (index, word) in flags.as_chunks().0.iter().enumerate() {
        bits |= (u64::from_le_bytes(*word).wrapping_mul(GATHER) >> 56) << (8 * index);
    }
    bits as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_as_serde(text: &str) {
        let mut out = b"[".to_vec();
        write_text(&mut out, text);
        let expected = format!("[{}", serde_json::to_string(text).unwrap());
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }

    #[test]
    fn every_character_is_right_at_every_place() {
        for character in ('\0'..='\u{100}').chain(['\u{2028}', '🪵']) {
            for place in 0..=3 * BLOCK {
                let before = "a".repeat(place);
                assert_as_serde(&format!("{before}{character}"));
                assert_as_serde(&format!("{before}{character}{before}"));
            }
        }
    }

    #[test]
    fn random_texts_are_right_however_dense_their_escapes() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let (len, density) = (random.usize(..6 * BLOCK), random.u8(..=8));
            let text = (0..len).map(|_| match random.u8(..8) < density {
                true => ['"', '\\', '\n', '\0', '\u{1f}'][random.usize(..5)],
                false => random.char(' '..='\u{ff}'),
            });
            assert_as_serde(&text.collect::<String>());
        }
    }
}
