create table users (
    id integer primary key autoincrement,
    email text not null unique,
    name text not null,
    api_key_hash text not null unique
);

create table invoices (
    id integer primary key autoincrement,
    owner_id integer not null references users (id),
    customer text not null,
    amount_cents integer not null,
    is_paid boolean not null default false,
    attachment_name text
);

create index invoices_by_owner on invoices (owner_id, id);
