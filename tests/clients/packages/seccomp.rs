//! Filters made by libseccomp, as systemd's and runc's are. Here a call that is not allowed kills, so it is noticed.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::io::{self, Read, Seek};
use std::os::fd::AsRawFd;

use libc::{SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_KILL_PROCESS};
use serde_json::Value;

const SCMP_CMP_MASKED_EQ: c_int = 7;
const UNKNOWN_NAME: c_int = -1;

/// `struct scmp_arg_cmp`: the argument, the operator, and its operands.
#[repr(C)]
struct Comparison(c_uint, c_int, u64, u64);

struct Rule<'a> {
    name: &'a str,
    action: u32,
    comparisons: Vec<Comparison>,
}

#[derive(Clone)]
pub struct Filter(Vec<u64>);

impl Filter {
    pub fn allowing<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        // systemd knows calls that an older libseccomp does not.
        let known = names.filter(|name| number(name) != UNKNOWN_NAME);
        Self::compile(known.map(|name| Rule { name, action: SECCOMP_RET_ALLOW, comparisons: Vec::new() }))
    }

    /// For the part of Docker's format that the profile uses.
    pub fn of_profile(profile: &Value) -> Self {
        // The C library tries this call first, and falls back to clone on the profile's default answer.
        let action = SECCOMP_RET_ERRNO | profile["defaultErrnoRet"].as_u64().unwrap() as u32;
        let mut rules = vec![Rule { name: "clone3", action, comparisons: Vec::new() }];
        for rule in profile["syscalls"].as_array().unwrap() {
            assert_eq!(rule["action"], "SCMP_ACT_ALLOW");
            let compare = |argument: &Value| {
                assert_eq!(argument["op"], "SCMP_CMP_MASKED_EQ");
                let [index, mask, value] =
                    ["index", "value", "valueTwo"].map(|it| argument[it].as_u64().unwrap());
                Comparison(index as c_uint, SCMP_CMP_MASKED_EQ, mask, value)
            };
            rules.extend(rule["names"].as_array().unwrap().iter().map(|name| Rule {
                name: name.as_str().unwrap(),
                action: SECCOMP_RET_ALLOW,
                comparisons: rule["args"].as_array().into_iter().flatten().map(compare).collect(),
            }));
        }
        Self::compile(rules.into_iter())
    }

    fn compile<'a>(rules: impl Iterator<Item = Rule<'a>>) -> Self {
        type Context = *mut c_void;
        let (mut file, mut bytes) = (tempfile::tempfile().unwrap(), Vec::new());
        // SAFETY: the types are those of <seccomp.h>, and each pointer outlives its call.
        unsafe {
            let init: extern "C" fn(u32) -> Context = function(c"seccomp_init");
            let add: extern "C" fn(Context, u32, c_int, c_uint, *const Comparison) -> c_int =
                function(c"seccomp_rule_add_array");
            let export: extern "C" fn(Context, c_int) -> c_int = function(c"seccomp_export_bpf");
            let release: extern "C" fn(Context) = function(c"seccomp_release");
            let context = init(SECCOMP_RET_KILL_PROCESS);
            for Rule { name, action, comparisons } in rules {
                let outcome =
                    add(context, action, number(name), comparisons.len() as c_uint, comparisons.as_ptr());
                assert_eq!(outcome, 0, "libseccomp refuses {name}");
            }
            assert_eq!(export(context, file.as_raw_fd()), 0);
            release(context);
        }
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        Self(bytes.as_chunks().0.iter().map(|&step| u64::from_ne_bytes(step)).collect())
    }

    /// Puts the calling process under the filter.
    pub fn load(&self) -> io::Result<()> {
        let program =
            libc::sock_fprog { len: self.0.len() as u16, filter: self.0.as_ptr().cast_mut().cast() };
        rustix::thread::set_no_new_privs(true)?;
        // SAFETY: `program` and its steps, of 8 bytes each, outlive the call, which only reads them.
        match unsafe {
            libc::prctl(libc::PR_SET_SECCOMP, libc::c_ulong::from(libc::SECCOMP_MODE_FILTER), &program)
        } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

fn number(name: &str) -> c_int {
    // SAFETY: the type is that of <seccomp.h>.
    let resolve: extern "C" fn(*const c_char) -> c_int = unsafe { function(c"seccomp_syscall_resolve_name") };
    resolve(CString::new(name).unwrap().as_ptr())
}

/// The library is opened at run time, so that building the tests needs none of its headers.
///
/// # Safety
/// `F` must be the function's type.
unsafe fn function<F>(name: &CStr) -> F {
    // SAFETY: both names end in a zero, the library is never closed, and the caller vouches for the type.
    unsafe {
        let library = libc::dlopen(c"libseccomp.so.2".as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null(), "install libseccomp2");
        let address = libc::dlsym(library, name.as_ptr());
        assert!(!address.is_null(), "libseccomp lacks {name:?}");
        std::mem::transmute_copy(&address)
    }
}
