CREATE TABLE public.sillo_job_format (
    version bigint NOT NULL
);
CREATE TABLE public.sillo_job_usage (
    namespace text NOT NULL COLLATE pg_catalog."C",
    shard bigint NOT NULL,
    job_count bigint NOT NULL,
    byte_count bigint NOT NULL,
    transaction_id bigint NOT NULL
);
CREATE TABLE public.sillo_jobs (
    id bigint NOT NULL,
    priority bigint NOT NULL,
    run_at bigint NOT NULL,
    enqueued_at bigint NOT NULL,
    deadline bigint,
    lease bigint,
    failure_count bigint DEFAULT 0 NOT NULL,
    size bigint NOT NULL,
    namespace text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C",
    queue text COLLATE pg_catalog."C",
    key bytea,
    trace_parent text,
    error bytea,
    arguments bytea
);
ALTER TABLE public.sillo_jobs ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.sillo_jobs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
INSERT INTO public.sillo_job_format VALUES (1);
INSERT INTO public.sillo_job_usage VALUES ('probe', 18752, 1, 233, 951);
INSERT INTO public.sillo_job_usage VALUES ('probe', 18758, 4, 1211, 965);
INSERT INTO public.sillo_jobs OVERRIDING SYSTEM VALUE VALUES (2, 0, 4953081569170, 1799481569169, 4953081569170, NULL, 0, 233, 'probe', 'print-key', 'scheduled', NULL, '\x7363686564756c6564', NULL, NULL, '\x5b227363686564756c6564222c305d');
INSERT INTO public.sillo_jobs OVERRIDING SYSTEM VALUE VALUES (1, 0, 1799481569014, 1799481569014, 4953167969134, NULL, 0, 218, 'probe', 'print-key', 'succeeded', NULL, '\x737563636565646564', NULL, NULL, NULL);
INSERT INTO public.sillo_jobs OVERRIDING SYSTEM VALUE VALUES (3, 0, 1799481569247, 1799481569247, NULL, NULL, 0, 225, 'probe', 'print-key', 'ready', NULL, '\x7265616479', NULL, NULL, '\x5b227265616479222c305d');
INSERT INTO public.sillo_jobs OVERRIDING SYSTEM VALUE VALUES (5, 0, 1799481569598, 1799481569598, 0, NULL, 1, 227, 'probe', 'print-key', 'failed', NULL, '\x6661696c6564', NULL, NULL, '\x5b226661696c6564222c305d');
INSERT INTO public.sillo_jobs OVERRIDING SYSTEM VALUE VALUES (6, 0, 1799481570610, 1799481569665, 1767945570610, NULL, 1, 312, 'probe', 'print-key', 'scheduled', NULL, '\x72657472696564', NULL, '\x617474656d70742031206f66206a6f622072657472696564206661696c73206f6e2072657175657374202861742074657374732f6775657374732f70726f62652f7372632f6a6f62732e72733a33343a323029', '\x5b2272657472696564222c315d');
INSERT INTO public.sillo_jobs OVERRIDING SYSTEM VALUE VALUES (4, 0, 1799481569517, 1799481569517, 1767945579517, 1234567, 0, 229, 'probe', 'print-key', 'running', NULL, '\x72756e6e696e67', NULL, NULL, '\x5b2272756e6e696e67222c305d');
SELECT pg_catalog.setval('public.sillo_jobs_id_seq', 6, true);
ALTER TABLE ONLY public.sillo_job_format
    ADD CONSTRAINT sillo_job_format_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.sillo_job_usage
    ADD CONSTRAINT sillo_job_usage_pkey PRIMARY KEY (namespace, shard);
ALTER TABLE ONLY public.sillo_jobs
    ADD CONSTRAINT sillo_jobs_pkey PRIMARY KEY (id);
CREATE INDEX sillo_jobs_deadline ON public.sillo_jobs USING btree (namespace, state, deadline, id) WHERE (deadline IS NOT NULL);
CREATE UNIQUE INDEX sillo_jobs_key ON public.sillo_jobs USING btree (namespace, name, key) WHERE (key IS NOT NULL);
CREATE INDEX sillo_jobs_ready ON public.sillo_jobs USING btree (namespace, name, priority DESC, run_at, id) WHERE (state = 'ready'::text);
