//! Makes cargo rebuild the app when a migration is added.

fn main() {
    println!("cargo::rerun-if-changed=migrations");
}
