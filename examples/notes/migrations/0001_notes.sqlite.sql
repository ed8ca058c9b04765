create table notes (
    id integer primary key autoincrement,
    owner text not null,
    title text not null,
    text text not null,
    created_at timestamptz not null default current_timestamp,
    unique (owner, title)
);

create index notes_by_owner on notes (owner, id);
