//! Resolves type OIDs, including those of a database's own enums, domains and extensions.

use std::collections::HashMap;

use postgres_protocol::Oid;
use tokio_postgres::types::{Kind as TypeKind, Type};

use super::{errors::protocol_error, session::Session};
use crate::capabilities::sql::Result;

/// The cache is cleared before an insertion if it has more types than this.
const MAX_CACHED_TYPES: usize = 256;

/// Follows each OID in `{}` through domains and at most one array to its base type.
const TYPE_LOOKUP: &str = "with recursive chain(root, oid, is_array) as ( \
    select root, root, false from pg_catalog.unnest('{}'::pg_catalog.oid[]) root union all \
    select root, case typtype when 'd' then typbasetype else typelem end, is_array or typtype <> 'd' \
    from chain join pg_catalog.pg_type using (oid) \
    where typtype = 'd' or typcategory = 'A' and not is_array) \
    select root, root::pg_catalog.regtype, is_array, oid, typname, typtype \
    from chain join pg_catalog.pg_type using (oid) \
    where not (typtype = 'd' or typcategory = 'A' and not is_array)";

/// Custom types by OID. A domain is stored as its base type.
#[derive(Default)]
pub(super) struct TypeCache(HashMap<Oid, Type>);

impl TypeCache {
    pub fn get(&self, oid: Oid) -> Option<Type> {
        Type::from_oid(oid).or_else(|| self.0.get(&oid).cloned())
    }

    /// Loads the custom types in `oids` from the catalog. Other cached types may be evicted.
    pub async fn load(&mut self, session: &mut Session, oids: &[Oid]) -> Result<()> {
        let custom_oids = oids.iter().filter(|oid| Type::from_oid(**oid).is_none());
        let list = Vec::from_iter(custom_oids.clone().map(Oid::to_string)).join(",");
        let sql = TYPE_LOOKUP.replace("{}", &format!("{{{list}}}"));
        session.wire.queue_simple_query(&sql)?;
        let rows = session.read_text_rows().await?;

        if self.0.len() > MAX_CACHED_TYPES {
            self.0.clear();
        }
        // A type that has just been dropped has no row.
        let placeholder = |oid: &Oid| (*oid, new_type(&oid.to_string(), *oid, TypeKind::Simple));
        self.0.extend(custom_oids.map(placeholder));
        for row in rows {
            let (oid, resolved) = parse_type(&row).ok_or_else(protocol_error)?;
            self.0.insert(oid, resolved);
        }
        Ok(())
    }
}

fn parse_type(row: &[String]) -> Option<(Oid, Type)> {
    let [oid, name, is_array, base_oid, base_name, base_kind] = row else {
        return None;
    };
    let (oid, base_oid) = (oid.parse().ok()?, base_oid.parse().ok()?);
    let base = Type::from_oid(base_oid).unwrap_or_else(|| match base_kind.as_str() {
        "e" => new_type(base_name, base_oid, TypeKind::Enum(Vec::new())),
        _ => new_type(base_name, base_oid, TypeKind::Simple),
    });
    Some(match is_array == "t" {
        true => (oid, new_type(name, oid, TypeKind::Array(base))),
        false => (oid, base),
    })
}

fn new_type(name: &str, oid: Oid, kind: TypeKind) -> Type {
    Type::new(name.into(), oid, kind, String::new())
}
