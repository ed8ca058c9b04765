PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE sillo_jobs (
        id integer primary key autoincrement,
        priority bigint not null,
        run_at bigint not null,
        enqueued_at bigint not null,
        deadline bigint,
        lease bigint,
        failure_count bigint not null default 0,
        size bigint not null,
        namespace text not null,
        name text not null,
        state text not null,
        queue text,
        key blob,
        trace_parent text,
        error blob,
        arguments blob
    );
INSERT INTO sillo_jobs VALUES(1,0,1799481567576,1799481567576,4953167967655,NULL,0,218,'probe','print-key','succeeded',NULL,X'737563636565646564',NULL,NULL,NULL);
INSERT INTO sillo_jobs VALUES(2,0,4953081567638,1799481567637,4953081567638,NULL,0,233,'probe','print-key','scheduled',NULL,X'7363686564756c6564',NULL,NULL,X'5b227363686564756c6564222c305d');
INSERT INTO sillo_jobs VALUES(3,0,1799481567710,1799481567710,NULL,NULL,0,225,'probe','print-key','ready',NULL,X'7265616479',NULL,NULL,X'5b227265616479222c305d');
INSERT INTO sillo_jobs VALUES(4,0,1799481567782,1799481567782,1767945577782,1234567,0,229,'probe','print-key','running',NULL,X'72756e6e696e67',NULL,NULL,X'5b2272756e6e696e67222c305d');
INSERT INTO sillo_jobs VALUES(5,0,1799481567847,1799481567847,0,NULL,1,227,'probe','print-key','failed',NULL,X'6661696c6564',NULL,NULL,X'5b226661696c6564222c305d');
INSERT INTO sillo_jobs VALUES(6,0,1799481569107,1799481567914,1767945569107,NULL,1,312,'probe','print-key','scheduled',NULL,X'72657472696564',NULL,X'617474656d70742031206f66206a6f622072657472696564206661696c73206f6e2072657175657374202861742074657374732f6775657374732f70726f62652f7372632f6a6f62732e72733a33343a323029',X'5b2272657472696564222c315d');
CREATE TABLE sillo_job_usage (
        namespace text not null,
        shard bigint not null,
        job_count bigint not null,
        byte_count bigint not null,
        transaction_id bigint not null,
        primary key (namespace, shard)
    ) without rowid;
INSERT INTO sillo_job_usage VALUES('probe',0,5,1444,0);
CREATE TABLE sillo_job_format (version bigint primary key) without rowid;
INSERT INTO sillo_job_format VALUES(1);
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence VALUES('sillo_jobs',6);
CREATE INDEX sillo_jobs_ready
        on sillo_jobs (namespace, name, priority desc, run_at, id) where state = 'ready';
CREATE INDEX sillo_jobs_deadline
        on sillo_jobs (namespace, state, deadline, id) where deadline is not null;
CREATE UNIQUE INDEX sillo_jobs_key
        on sillo_jobs (namespace, name, key) where key is not null;
COMMIT;
