-- A grype database of schema 6 with made-up advisories. 'grype db import' adds the other tables and columns.
CREATE TABLE db_metadata (build_timestamp datetime, model integer, revision integer, addition integer);
CREATE TABLE providers (id text PRIMARY KEY);
CREATE TABLE blobs (id integer PRIMARY KEY, value text);
CREATE TABLE operating_systems (id integer PRIMARY KEY, name text, release_id text, major_version text, minor_version text, channel text);
CREATE TABLE packages (id integer PRIMARY KEY, ecosystem text, name text);
CREATE TABLE vulnerability_handles (id integer PRIMARY KEY, name text, status text, provider_id text, blob_id integer);
CREATE TABLE affected_package_handles (id integer PRIMARY KEY, vulnerability_id integer, operating_system_id integer, package_id integer, blob_id integer);

INSERT INTO db_metadata VALUES (datetime(), 6, 0, 0);
INSERT INTO providers VALUES ('test');
INSERT INTO operating_systems VALUES (1, 'debian', 'debian', '13', '', '');
INSERT INTO packages VALUES (1, 'deb', 'glibc'), (2, 'go-module', 'k8s.io/kubernetes'), (3, 'deb', 'systemd'), (4, 'go-module', 'github.com/containerd/containerd/v2');
INSERT INTO vulnerability_handles SELECT id, 'TEST-' || id, 'active', 'test', id FROM packages;
INSERT INTO blobs SELECT id, json_object('id', 'TEST-' || id) FROM packages;
INSERT INTO blobs VALUES
  (101, '{"ranges": [{"version": {"type": "deb", "constraint": "< 99"}}]}'),
  (102, '{"ranges": [{"version": {"type": "go", "constraint": "< 1.99.0"}}]}'),
  (103, '{"ranges": [{"version": {"type": "deb", "constraint": "< 1"}}]}'),
  (104, '{"ranges": [{"version": {"type": "go", "constraint": "< 2.99.0"}}]}');
INSERT INTO affected_package_handles SELECT id, id, iif(ecosystem = 'deb', 1, NULL), id, 100 + id FROM packages;
