//! The process's use of huge pages, which the allocator turns off.

use std::ffi::c_ulong;

/// Since Linux 6.18.
const PR_THP_DISABLE_EXCEPT_ADVISED: c_ulong = 1 << 1;
const POLICY_PATH: &str = "/sys/kernel/mm/transparent_hugepage/enabled";

/// Lets the store have the huge pages that it asks for, where that gives none to the heap.
pub fn allow_advised() {
    let zero: c_ulong = 0;
    // SAFETY: this operation takes only integers.
    let set = |disable: c_ulong, flags: c_ulong| unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, disable, flags, zero, zero) } == 0;
    if !set(1, PR_THP_DISABLE_EXCEPT_ADVISED)
        && std::fs::read_to_string(POLICY_PATH).is_ok_and(|policy| policy.contains("[madvise]"))
    {
        set(0, zero);
    }
}
