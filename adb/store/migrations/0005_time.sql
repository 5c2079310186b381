-- How long each start of a run went on. It is null where that was not recorded.

ALTER TABLE _starts ADD COLUMN seconds DOUBLE;
