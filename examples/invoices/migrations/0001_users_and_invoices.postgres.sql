create table users (
    id bigint generated always as identity primary key,
    email text not null unique,
    name text not null,
    api_key_hash text not null unique
);

create table invoices (
    id bigint generated always as identity primary key,
    owner_id bigint not null references users (id),
    customer text not null,
    amount_cents bigint not null,
    is_paid boolean not null default false,
    attachment_name text
);

create index invoices_by_owner on invoices (owner_id, id);
