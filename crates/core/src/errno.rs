//! Names and descriptions of error numbers.

pub use rustix::io::Errno;

macro_rules! names {
    ($errno:expr, $($name:ident)*) => {
        match $errno {
            $(libc::$name => Some(stringify!($name)),)*
            _ => None,
        }
    };
}

/// The symbolic name of an error number, such as `EACCES`.
pub fn errno_name(errno: i32) -> Option<&'static str> {
    names!(errno,
        EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG ENOEXEC EBADF ECHILD EAGAIN ENOMEM EACCES EFAULT
        ENOTBLK EBUSY EEXIST EXDEV ENODEV ENOTDIR EISDIR EINVAL ENFILE EMFILE ENOTTY ETXTBSY EFBIG
        ENOSPC ESPIPE EROFS EMLINK EPIPE ERANGE EDEADLK ENAMETOOLONG ENOLCK ENOSYS ENOTEMPTY ELOOP
        ENODATA ENOLINK EPROTO EBADMSG EOVERFLOW EILSEQ EOPNOTSUPP EADDRINUSE EADDRNOTAVAIL ENETDOWN
        ENETUNREACH ECONNABORTED ECONNRESET ENOTCONN ESHUTDOWN ETIMEDOUT ECONNREFUSED EHOSTDOWN
        EHOSTUNREACH ESTALE EUCLEAN EREMOTEIO EDQUOT ENOMEDIUM ECANCELED ENOKEY EKEYEXPIRED
        EKEYREVOKED EKEYREJECTED
    )
}

/// The C library's description of an error number, such as `Permission denied`.
pub fn errno_text(errno: i32) -> String {
    let mut text = std::io::Error::from_raw_os_error(errno).to_string();
    text.truncate(text.rfind(" (os error").unwrap_or(text.len()));
    text
}
