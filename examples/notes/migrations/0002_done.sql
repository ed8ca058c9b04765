alter table notes add column done boolean not null default false;
