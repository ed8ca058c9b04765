use sillo_guest::prelude::*;

#[model]
struct Misspelt {
    #[garde(lenght(max = 3))]
    name: String,
}

#[model]
struct InBytes {
    #[garde(length(bytes, max = 3))]
    name: String,
}

fn main() {}
