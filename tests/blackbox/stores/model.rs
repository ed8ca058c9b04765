//! Generates random store operations, and models their expected results.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::support::*;

pub const QUOTA: usize = 4096;
const ENTRY_OVERHEAD: usize = 128;
/// A step with this TTL is followed by a longer sleep, so its key has expired by the next step.
const SHORT_TTL_MS: u64 = 1;

pub fn generate_steps(seed: u64, count: usize) -> Vec<Value> {
    let mut rng = Rng::with_seed(seed);
    let (longest, too_long) = ("k".repeat(1024), "k".repeat(1025));
    let keys = [
        "",
        "a",
        "a:",
        "a\0",
        "a*",
        "ab",
        "b",
        "é",
        "\u{10ffff}",
        "total",
        "{%}\r\n",
        &longest,
        &too_long,
    ];
    let numbers = [0, 1, -1, 9, -10, 1 << 53, i64::MAX, i64::MIN];
    let mut values = Vec::from(numbers.map(Value::from));
    values.extend([
        json!("7"),
        json!(1.5),
        json!([]),
        json!("x".repeat(700)),
        json!("y".repeat(1900)),
    ]);
    let ttls = [0, SHORT_TTL_MS, 3_600_000, u64::MAX];
    let ops = [
        "get",
        "set",
        "set",
        "delete",
        "keys",
        "increment",
        "increment",
        "swap",
        "swap",
        "expire",
    ];
    let mut steps = Vec::new();
    for _ in 0..count {
        let op = rng.choice(ops).unwrap();
        let mut step = json!({ "op": op, "key": rng.choice(keys) });
        if op == "increment" {
            step["value"] = json!(rng.choice(numbers));
        } else if op == "set" || (op == "swap" && rng.u8(..4) > 0) {
            step["value"] = json!(rng.choice(&values));
        }
        if op == "swap" && rng.bool() {
            step["expected"] = json!(rng.choice(&values[..3]));
        }
        if rng.u8(..3) == 0 {
            step["ttl"] = json!(rng.choice(ttls));
        }
        let pause = (step["ttl"] == SHORT_TTL_MS).then(|| json!({ "op": "sleep", "ttl": 4 }));
        steps.push(step);
        steps.extend(pause);
    }
    steps
}

#[derive(Default)]
pub struct Model(BTreeMap<String, Value>);

impl Model {
    /// Returns the expected result of `step`. An error is a substring of the expected message.
    pub fn apply(&mut self, step: &Value) -> Result<Value, &'static str> {
        let (key, value) = (step["key"].as_str().unwrap_or(""), &step["value"]);
        let is_live = step["ttl"].as_u64().is_none_or(|ttl| ttl > SHORT_TTL_MS);
        let old = self.0.get(key).cloned();
        Ok(match step["op"].as_str().unwrap() {
            "get" => json!(old),
            "set" => json!(self.put(key, value, is_live)?),
            "delete" => json!(self.0.remove(key).is_some()),
            "keys" => json!(Vec::from_iter(self.0.keys().filter(|k| k.starts_with(key)))),
            "increment" => {
                let count = old.as_ref().map_or(Some(0), Value::as_i64);
                let sum = count.and_then(|count| count.checked_add(value.as_i64()?));
                let sum = json!(sum.ok_or("not an integer")?);
                self.put(key, &sum, is_live || old.is_some())?;
                sum
            }
            "swap" if json!(old) != step["expected"] => json!(false),
            "swap" => {
                match value {
                    Value::Null => drop(self.0.remove(key)),
                    value => self.put(key, value, is_live || old.is_some())?,
                }
                json!(true)
            }
            "expire" => {
                self.0.retain(|other, _| is_live || other != key);
                json!(old.is_some())
            }
            _ => Value::Null,
        })
    }

    fn put(&mut self, key: &str, value: &Value, is_live: bool) -> Result<(), &'static str> {
        if key.len() > 1024 {
            return Err("a key has at most 1024 bytes");
        }
        let get_cost =
            |key: &str, value: &Value| key.len() + value.to_string().len() + ENTRY_OVERHEAD;
        let others = self.0.iter().filter(|(other, _)| *other != key);
        if others
            .map(|(key, value)| get_cost(key, value))
            .sum::<usize>()
            + get_cost(key, value)
            > QUOTA
        {
            return Err("quota of 4096 bytes");
        }
        match is_live {
            true => self.0.insert(key.into(), value.clone()),
            false => self.0.remove(key),
        };
        Ok(())
    }
}
