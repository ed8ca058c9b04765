//! Macros for the `Deserializer` methods that only delegate, shared by the SDK's deserializers.

/// Defines methods that ignore their other arguments, and pass the visitor to a target method.
///
/// Each rule is `target: method(ignored argument types) ...;`.
macro_rules! forward_deserialize {
    ($($target:ident: $($method:ident($($Parameter:ty),*))*;)*) => {$($(
        fn $method<V: serde::de::Visitor<'de>>(
            self,
            $(_: $Parameter,)*
            visitor: V,
        ) -> std::result::Result<V::Value, Self::Error> {
            self.$target(visitor)
        }
    )*)*};
}

/// Defines `deserialize_newtype_struct`, which reads a newtype as its inner value.
macro_rules! deserialize_newtype_as_inner {
    () => {
        fn deserialize_newtype_struct<V: serde::de::Visitor<'de>>(
            self,
            _: &str,
            visitor: V,
        ) -> std::result::Result<V::Value, Self::Error> {
            visitor.visit_newtype_struct(self)
        }
    };
}

pub(crate) use {deserialize_newtype_as_inner, forward_deserialize};
