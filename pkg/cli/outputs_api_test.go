package cli_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"

	"imgbuild/internal/api/stickreport"
	"imgbuild/pkg/cli"
)

// refuses expects a command to ask for --force, and to leave a file as it is.
func (s *stage) refuses(path, command string, args ...string) {
	s.t.Helper()
	before, err := os.ReadFile(path)
	s.must(err)
	var output bytes.Buffer
	code := cli.Run(s.t.Context(), append(strings.Fields(command), args...), nil, &output, &output)
	if after, _ := os.ReadFile(path); code != 1 || !strings.Contains(output.String(), "--force") || !bytes.Equal(before, after) {
		s.t.Errorf("%s %q exits with %d, and has changed the file: %v\n%s", command, args, code, !bytes.Equal(before, after), &output)
		s.must(os.WriteFile(path, before, 0o600))
	}
}

// snapshotOf returns a database with the namespace kube-system, stored as etcd and the API server store it.
func (s *stage) snapshotOf(uid, otherData string) []byte {
	const key = "/registry/namespaces/kube-system"
	path := filepath.Join(s.t.TempDir(), "db")
	db, err := bolt.Open(path, 0o600, nil)
	s.must(err)
	s.must(db.Update(func(tx *bolt.Tx) error {
		keys, err := tx.CreateBucket([]byte("key"))
		if err != nil {
			return err
		}
		return errors.Join(keys.Put([]byte{1}, []byte(otherData)),
			keys.Put([]byte{2}, []byte("\x0a\x20"+key+"\x10\x02k8s\x00\x0a\x0bkube-system\x2a\x24"+uid+"\x32\x00")))
	}))
	s.must(db.Close())
	data, err := os.ReadFile(path)
	s.must(err)
	sum := sha256.Sum256(data)
	return append(data, sum[:]...)
}

func TestASnapshotReplacesOnlyOneOfTheSameFounding(t *testing.T) {
	const first, second = "0b0f5a0e-1111-4111-8111-111111111111", "0b0f5a0e-2222-4222-8222-222222222222"
	s := newStage(t)
	path := filepath.Join(t.TempDir(), "backup")
	s.members["cp-1"].snapshot = s.snapshotOf(first, "monday")
	s.says(0, "Saved", "cluster snapshot -o", path)
	s.members["cp-1"].snapshot = s.snapshotOf(first, "tuesday")
	s.says(0, "Saved", "cluster snapshot -o", path)

	// The control plane was imaged again. It has the same CA, and none of the data.
	s.members["cp-1"].snapshot = s.snapshotOf(second, "empty")
	s.refuses(path, "cluster snapshot -o", path)
	notes := filepath.Join(t.TempDir(), "notes")
	s.must(os.WriteFile(notes, []byte("mine"), 0o600))
	s.refuses(notes, "cluster snapshot -o", notes)
	s.says(0, "Saved", "cluster snapshot --force -o", path)
}

func TestTokensSticksAndArchivesReplaceOnlyTheirOwnKindAndCluster(t *testing.T) {
	other := newStage(t)
	s := newStage(t)
	dir := t.TempDir()
	admin, token := filepath.Join(dir, "admin"), filepath.Join(dir, "token")
	s.says(0, "", "cluster kubeconfig -o", admin)
	s.refuses(admin, "cluster token -o", admin)
	s.says(0, "", "cluster token -o", token)
	s.says(0, "", "cluster token --print-join-command -o", token)
	s.says(0, "", "cluster token -o", token)
	s.refuses(token, "cluster kubeconfig -o", token)
	s.refuses(token, "cluster token -o", token, "--cluster", other.dir)

	image, folder := filepath.Join(dir, "join.img"), t.TempDir()
	for target, file := range map[string]string{image: image, folder: filepath.Join(folder, "imgbuild/kubeconfig")} {
		s.says(0, "admits", "stick write --label a=b", target)
		s.says(0, "admits", "stick write", target)
		s.refuses(file, "stick write", target, "--cluster", other.dir)
	}
	profile := filepath.Join(folder, "imgbuild/node.toml")
	s.must(os.WriteFile(profile, []byte("# Written by hand.\nname = \"till\"\n"), 0o600))
	s.refuses(profile, "stick write", folder)

	archive := filepath.Join(dir, "logs.tar.gz")
	s.must(os.WriteFile(archive, []byte("mine"), 0o600))
	s.refuses(archive, "nodes gather --no-ssh -o", archive)
	s.says(0, "", "nodes gather --no-ssh --force -o", archive)
	s.says(0, "", "nodes gather --no-ssh -o", archive)
	s.refuses(archive, "nodes gather --no-ssh -o", archive, "--cluster", other.dir)
	if len(other.tokens) > 0 {
		t.Error("a refused command has made a token")
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("no room") }

func TestATokenThatCannotBeWrittenIsDeleted(t *testing.T) {
	s := newStage(t)
	stick := t.TempDir()
	// A folder is in the way of the stick's marker, which shows only once the token exists.
	s.must(os.MkdirAll(filepath.Join(stick, "imgbuild", stickreport.MarkerFile), 0o700))
	for _, args := range [][]string{{"cluster", "token"}, {"cluster", "token", "--json"}, {"stick", "write", stick}} {
		var requests []string
		s.fault = func(r *http.Request) int {
			if strings.Contains(r.URL.Path, "/kube-system/secrets") {
				requests = append(requests, r.Method)
			}
			return 0
		}
		var stderr bytes.Buffer
		code := cli.Run(t.Context(), args, nil, fullDisk{}, &stderr)
		s.mutex.Lock()
		if code != 1 || strings.Join(requests, " ") != "POST DELETE" {
			t.Errorf("%q exits with %d after %v:\n%s", args, code, requests, &stderr)
		}
		s.mutex.Unlock()
	}
}
