use sillo_guest::prelude::*;

#[model]
struct OnlyDocumented {
    #[schemars(length(max = 3))]
    name: String,
    #[validate(range(max = 3))]
    age: u8,
}

#[model]
enum OnVariant {
    #[garde(length(max = 3))]
    Name(String),
}

fn main() {}
