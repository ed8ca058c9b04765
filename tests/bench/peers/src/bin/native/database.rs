//! Runs the queries of `bench_data` as prepared statements.

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Semaphore;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, NoTls, Row, Statement};

/// The pool size equals the default of sillo-host.
const POOL_SIZE: usize = 10;

const SELECT_ITEM: usize = 0;
const SELECT_ALL_ITEMS: usize = 1;
const INCREMENT_SALES: usize = 2;
const QUERIES: [&str; 3] = [
    "select id, name, price, stock from items where id = $1",
    "select id, name, price, stock from items order by id",
    "update sales set total = total + 1 returning total",
];

#[derive(Serialize)]
pub struct Item {
    id: i64,
    name: String,
    price: f64,
    stock: i64,
}

pub enum Database {
    Postgres(Pool),
    /// Queries block the serving thread, which is the cheapest design but not an option for a host.
    Sqlite(Mutex<rusqlite::Connection>),
}

/// A PostgreSQL connection pool in which each connection runs one statement at a time.
pub struct Pool {
    permits: Semaphore,
    idle: Mutex<Vec<(Client, Vec<Statement>)>>,
}

impl Database {
    pub async fn open(url: &str) -> Result<Self> {
        let Some(path) = url.strip_prefix("sqlite:") else {
            return Pool::open(url).await.map(Self::Postgres);
        };
        let connection = rusqlite::Connection::open(path)?;
        // These settings give the same durability as sillo-host.
        connection.execute_batch("pragma journal_mode = wal; pragma synchronous = full")?;
        Ok(Self::Sqlite(Mutex::new(connection)))
    }

    pub async fn get_item(&self, id: i64) -> Result<Item> {
        match self {
            Self::Postgres(pool) => {
                let rows = pool.query(SELECT_ITEM, &[&id]).await?;
                Ok(from_postgres(rows.first().context("no such item")?))
            }
            Self::Sqlite(db) => {
                let db = db.lock();
                Ok(db
                    .prepare_cached(QUERIES[SELECT_ITEM])?
                    .query_row([id], from_sqlite)?)
            }
        }
    }

    pub async fn list_items(&self) -> Result<Vec<Item>> {
        match self {
            Self::Postgres(pool) => Ok(pool
                .query(SELECT_ALL_ITEMS, &[])
                .await?
                .iter()
                .map(from_postgres)
                .collect()),
            Self::Sqlite(db) => {
                let db = db.lock();
                let mut statement = db.prepare_cached(QUERIES[SELECT_ALL_ITEMS])?;
                Ok(statement
                    .query_map([], from_sqlite)?
                    .collect::<Result<_, _>>()?)
            }
        }
    }

    pub async fn increment_sales(&self) -> Result<i64> {
        match self {
            Self::Postgres(pool) => Ok(pool
                .query(INCREMENT_SALES, &[])
                .await?
                .first()
                .context("the update of `sales` returned no row")?
                .get(0)),
            Self::Sqlite(db) => {
                let db = db.lock();
                // Unlike `query_row`, `query_one` steps the statement to completion, which commits.
                Ok(db
                    .prepare_cached(QUERIES[INCREMENT_SALES])?
                    .query_one([], |row| row.get(0))?)
            }
        }
    }
}

impl Pool {
    async fn open(url: &str) -> Result<Self> {
        let mut idle = Vec::new();
        for _ in 0..POOL_SIZE {
            let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
            tokio::spawn(connection);
            let mut statements = Vec::new();
            for query in QUERIES {
                statements.push(client.prepare(query).await?);
            }
            idle.push((client, statements));
        }
        Ok(Self {
            permits: Semaphore::new(POOL_SIZE),
            idle: Mutex::new(idle),
        })
    }

    async fn query(&self, query: usize, params: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
        let _permit = self.permits.acquire().await?;
        let pooled = PooledConnection {
            pool: self,
            connection: self.idle.lock().pop(),
        };
        let (client, statements) = pooled
            .connection
            .as_ref()
            .context("the pool has no idle connection")?;
        Ok(client.query(&statements[query], params).await?)
    }
}

/// Returns its connection to the pool on drop, including when the request is cancelled.
struct PooledConnection<'a> {
    pool: &'a Pool,
    connection: Option<(Client, Vec<Statement>)>,
}

impl Drop for PooledConnection<'_> {
    fn drop(&mut self) {
        self.pool.idle.lock().extend(self.connection.take());
    }
}

fn from_postgres(row: &Row) -> Item {
    Item {
        id: row.get(0),
        name: row.get(1),
        price: row.get(2),
        stock: row.get(3),
    }
}

fn from_sqlite(row: &rusqlite::Row) -> rusqlite::Result<Item> {
    Ok(Item {
        id: row.get(0)?,
        name: row.get(1)?,
        price: row.get(2)?,
        stock: row.get(3)?,
    })
}
