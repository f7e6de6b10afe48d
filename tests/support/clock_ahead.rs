//! A library for `LD_PRELOAD` that puts the wall clock `CLOCK_AHEAD_SECONDS` ahead. `clock.rs` builds it.

use std::ffi::{c_char, c_int, c_void};
use std::sync::LazyLock;

const CLOCK_REALTIME: c_int = 0;
const RTLD_NEXT: *const c_void = usize::MAX as _;

/// The time is a `timespec`, of seconds and nanoseconds.
type ClockGettime = unsafe extern "C" fn(c_int, *mut [i64; 2]) -> c_int;

unsafe extern "C" {
    fn dlsym(library: *const c_void, name: *const c_char) -> Option<ClockGettime>;
}

// SAFETY: the name is a C string, and libc's function of that name has this type.
static REAL: LazyLock<ClockGettime> =
    LazyLock::new(|| unsafe { dlsym(RTLD_NEXT, c"clock_gettime".as_ptr()) }.unwrap());
static AHEAD: LazyLock<i64> =
    LazyLock::new(|| std::env::var("CLOCK_AHEAD_SECONDS").unwrap().parse().unwrap());

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: c_int, time: *mut [i64; 2]) -> c_int {
    // SAFETY: the caller passes what libc's function needs, which includes a writable `timespec`.
    unsafe {
        let status = REAL(clock, time);
        if status == 0 && clock == CLOCK_REALTIME {
            (*time)[0] += *AHEAD;
        }
        status
    }
}
