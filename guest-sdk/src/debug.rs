//! A `Debug` implementation for types whose fields must not be printed.

/// Implements `Debug` as `Name { .. }` for each listed type. It is for types that contain secrets,
/// or trait objects, on which a `Debug` bound would add formatting code to every component.
macro_rules! impl_opaque_debug {
    ($($name:ident),+) => {$(
        impl ::std::fmt::Debug for $name {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )+};
}
pub(crate) use impl_opaque_debug;
