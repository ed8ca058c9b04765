-- The benchmark's tables and rows, in SQL that both SQLite and PostgreSQL accept.
create table items (
    id bigint primary key,
    name text not null,
    price double precision not null,
    stock bigint not null
);
with recursive numbers (n) as (select 1 union all select n + 1 from numbers where n < 10000)
insert into items select n, 'Item ' || n, n + 0.25, n % 100 from numbers;

create table sales (total bigint not null);
insert into sales values (0);
analyze;
