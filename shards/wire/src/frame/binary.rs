//! Scans the binary header.

use super::{Head, Text};
use crate::cursor::Cursor;

#[inline]
pub(super) fn scan<'a>(
    header: &'a [u8],
    mut field: impl FnMut(Text<'a>, Text<'a>) -> Option<()>,
) -> Option<Head<'a>> {
    let mut header = Cursor(header);
    let code = header.i16()?.into();
    let _language = header.u8()?;
    let (version, opaque, flag) = (header.i16()?.into(), header.i32()?, header.i32()?);
    let remark = Some(header.bytes_after_i32()?).filter(|text| !text.is_empty()).map(Text::Plain);

    let mut fields = Cursor(header.bytes_after_i32()?);
    while !fields.is_empty() {
        field(Text::Plain(fields.bytes_after_i16()?), Text::Plain(fields.bytes_after_i32()?))?;
    }
    Some(Head { code, version, opaque, flag, remark, ..Head::default() })
}
