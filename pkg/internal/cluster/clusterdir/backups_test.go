package clusterdir

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"imgbuild/internal/api/backup"
	"imgbuild/internal/api/backup/archive"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/envelope"
)

func TestBackupSettings(t *testing.T) {
	s := newSite(t)
	const s3 = "[backups.s3]\nurl = 'https://S3.example.com/shops/'\ncredentials = 'secrets/s3.txt'\n"
	s.put("secrets/s3.txt", "\ufeffKEY:hunter2\r\n")
	spec, _, err := s.check("[backups]\nevery = '1d12h'\nkeep = 3\nmax_size = '5 MB'\nfolder = '/mnt/nas/'\n" + s3)
	want := clusterspec.Backups{Every: 36 * time.Hour, Keep: 3, MaxSize: 5e6, Folder: "/mnt/nas", S3: clusterspec.S3{URL: "https://s3.example.com/shops", AccessKey: "KEY", SecretKey: "hunter2"}}
	if err != nil || spec.Backups != want {
		t.Errorf("got %+v, %v", spec.Backups, err)
	}
	for settings, phrase := range map[string]string{
		"[backups]\nevery = 'daily'":                                       `like "1d"`,
		"[backups]\nevery = '5s'":                                          "less than a minute",
		"[backups]\nkeep = 0":                                              `every = "off"`,
		"[backups]\nmax_size = '2'":                                        "1 MB or more",
		"[backups]\nfolder = '/mnt/../etc'":                                "not below /mnt",
		"[backups.s3]\nurl = 's3://shops'\ncredentials = 'secrets/s3.txt'": "https://s3.example.com/BUCKET",
		"[backups.s3]\nurl = 'https://KEY:hunter2@h/shops'\ncredentials = 'secrets/s3.txt'": "holds credentials",
		"[backups.s3]\nurl = 'https://h/shops'\ncredentials = 'KEY:hunter2'":                "not a file in secrets/",
	} {
		s.refuses(settings, phrase)
	}
	s.put("secrets/s3.txt", "aws_access_key_id = KEY\naws_secret_access_key = hunter2\n")
	s.refuses(s3, "ACCESS_KEY:SECRET_KEY")
}

func TestABackupOpensWholeAndOnlyWithItsDirectory(t *testing.T) {
	own := newCluster(t)
	keysOf := func(c *Cluster, purpose string) envelope.Keys {
		keys, err := c.EnvelopeKeys(purpose)
		must(t, err)
		return keys
	}
	var packed, snapshot bytes.Buffer
	must(t, archive.Pack(&packed, keysOf(own, backup.KeyPurpose), "its name", strings.NewReader("the snapshot")))
	whole := packed.Bytes()
	if name, err := archive.Unpack(&snapshot, keysOf(own, backup.KeyPurpose), bytes.NewReader(whole)); err != nil || name != "its name" || snapshot.String() != "the snapshot" {
		t.Errorf("got %q in %q, %v", &snapshot, name, err)
	}
	for _, keys := range []envelope.Keys{keysOf(newCluster(t), backup.KeyPurpose), keysOf(own, "another purpose")} {
		if _, err := archive.Unpack(io.Discard, keys, bytes.NewReader(whole)); !errors.Is(err, envelope.ErrOtherKey) {
			t.Errorf("another key gives %v", err)
		}
	}
	changed := slices.Clone(whole)
	changed[len(changed)-20] ^= 1
	for _, damaged := range [][]byte{whole[:len(whole)-1], changed} {
		if _, err := archive.Unpack(io.Discard, keysOf(own, backup.KeyPurpose), bytes.NewReader(damaged)); err == nil {
			t.Error("a damaged one opens")
		}
	}
}
