alter table notes add column word_count integer;
