//! Bounds-checked reading of big-endian fields. Every method gives `None` past the end.

pub(crate) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    pub fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn i16(&mut self) -> Option<i16> {
        self.array().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Option<i32> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Option<i64> {
        self.array().map(i64::from_be_bytes)
    }

    pub fn bytes_after_i16(&mut self) -> Option<&'a [u8]> {
        let count = usize::try_from(self.i16()?).ok()?;
        self.bytes(count)
    }

    pub fn bytes_after_i32(&mut self) -> Option<&'a [u8]> {
        let count = usize::try_from(self.i32()?).ok()?;
        self.bytes(count)
    }
}
