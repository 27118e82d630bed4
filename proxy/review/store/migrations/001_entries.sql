-- Every table of the review service, as one sorted map. Values are JSON in
-- bytea, because jsonb cannot hold \u0000 and does not keep a value's bytes.
CREATE TABLE waybill_entries (
    kind  text COLLATE "C" NOT NULL,
    name  bytea NOT NULL,
    value bytea NOT NULL,
    PRIMARY KEY (kind, name)
) WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.02);
