//! Reads the binary header.

use super::Frame;
use crate::cursor::Cursor;

pub(super) fn decode(header: &[u8]) -> Option<Frame<'_>> {
    let mut header = Cursor(header);
    let code = header.i16()?.into();
    let _language = header.u8()?;
    let mut frame = Frame {
        code,
        version: header.i16()?.into(),
        opaque: header.i32()?,
        flag: header.i32()?,
        ..Frame::default()
    };
    frame.remark =
        Some(header.bytes_after_i32()?).filter(|text| !text.is_empty()).map(String::from_utf8_lossy);

    let mut fields = Cursor(header.bytes_after_i32()?);
    while !fields.is_empty() {
        let name = String::from_utf8_lossy(fields.bytes_after_i16()?);
        frame.push_field(name, String::from_utf8_lossy(fields.bytes_after_i32()?))?;
    }
    Some(frame)
}
