create table webhooks (
    owner_id bigint not null primary key references users (id),
    url text not null,
    secret text not null
);
