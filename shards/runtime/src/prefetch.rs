//! A hint to the processor.

/// Asks for all of a small value at once. Among a thousand connections a future is cold when it is polled, and its
/// cache misses would otherwise come one after another.
#[inline]
pub fn prefetch<T: ?Sized>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};

        const LINE_BYTES: usize = 64;
        const BYTES_MAX: usize = 4 << 10;
        let start = std::ptr::from_ref(value).cast::<i8>();
        for offset in (0..size_of_val(value).min(BYTES_MAX)).step_by(LINE_BYTES) {
            // SAFETY: every x86-64 processor has SSE, and a prefetch reads nothing.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(start.wrapping_add(offset)) };
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = value;
}
